"""A study's folder. docs/format.md describes it."""
