"""NVIDIA's PTX on a CPU: translated to C++, one statement an instruction, and run on the fiber runtime."""
