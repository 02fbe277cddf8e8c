"""Exact values, on the host and in float64."""
