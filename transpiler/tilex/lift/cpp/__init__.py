"""A C++ evaluator that runs a kernel's source on a `threads.Builder`. A `Dialect` adds one language's library."""
