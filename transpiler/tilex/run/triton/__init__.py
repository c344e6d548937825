"""The route for Triton: a worker process that imports the file, and interprets it or runs it on a GPU."""
