"""One module or small package for each question: its computing, its answer, and its blocks."""
