"""Tracing and compiling each program once, and keeping it between processes. See docs/compilation.md."""
