"""Arrays, pytrees and loops that the kernels are written in. Nothing here knows of shortest paths."""
