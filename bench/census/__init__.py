"""What a run costs on an H100, counted from the compiled program on a machine with no GPU."""
