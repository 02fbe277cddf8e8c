"""Deriving the paper's valid set from a problem's features."""
