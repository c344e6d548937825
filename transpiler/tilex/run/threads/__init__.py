"""The routes for thread-level languages: their text as C++, on one fiber a thread."""
