"""One module or small package for each command: its computation, its result and its blocks."""
