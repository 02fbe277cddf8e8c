"""The `from_*` functions, and the checked forms through which they pass their input."""
