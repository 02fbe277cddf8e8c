"""The experiments of docs/experiments.md. `python -m experiments [NAME]...` runs them.

Each has a module with `SPECS`, the stems of its spec files, and `analyse`, which takes their studies.
"""
