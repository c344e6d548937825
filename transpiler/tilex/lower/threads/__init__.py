"""The planner that the thread languages share: a tile kernel becomes the program of one thread."""
