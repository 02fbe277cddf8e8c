"""What the package needs of Python and the machine: errors, argument checks, files, cores and memory."""
