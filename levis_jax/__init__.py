"""LEVIS for linear mixture stochastic shortest path problems, as JAX kernels."""

from levis_jax.status import Status

__all__ = ["Status"]
