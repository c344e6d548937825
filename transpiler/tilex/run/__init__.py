"""Routes that run kernel text, sharing no code with the lifters or the interpreter."""
