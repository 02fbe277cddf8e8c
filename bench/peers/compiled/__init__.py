"""LEVIS as a Numba loop on all cores, with the package's solver, shortcuts, draws and knife-edge rules."""

from bench.peers.compiled.levis import CompiledRuns, simulate

__all__ = ["CompiledRuns", "simulate"]
