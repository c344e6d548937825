"""A source-to-source transpiler for accelerator kernels."""
