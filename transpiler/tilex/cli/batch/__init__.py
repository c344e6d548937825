"""Many kernels at once: finding them, working on them in parallel, and keeping the results."""
