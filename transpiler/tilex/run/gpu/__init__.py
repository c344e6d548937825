"""Running and timing kernels on an NVIDIA GPU, all languages in one process."""
