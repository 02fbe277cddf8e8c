"""Learners, and the parts that they are built from. docs/learners.md shows how to write one."""

from levis_jax._numerics.frozen import static
from levis_jax.learners.baselines import FixedPolicy, UniformRandom
from levis_jax.learners.bernstein import BernsteinLevis
from levis_jax.learners.greedy import Greedy
from levis_jax.learners.levis import Levis
from levis_jax.learners.parts.planners import greedy_policy
from levis_jax.learners.parts.radii import Evidence, bernstein_radius, determinant_radius, paper_radius
from levis_jax.learners.parts.regression import Design, Regression
from levis_jax.learners.posterior import PosteriorSampling
from levis_jax.learners.protocol import Declaration, Epoch, Learner, Trigger, Visits, count_type
from levis_jax.learners.tight import TightLevis

# The names that a study's spec can use.
BUILT_IN: dict[str, type[Learner]] = {
    "levis": Levis,
    "tight_levis": TightLevis,
    "bernstein_levis": BernsteinLevis,
    "greedy": Greedy,
    "posterior_sampling": PosteriorSampling,
    "uniform_random": UniformRandom,
    "fixed_policy": FixedPolicy,
}

__all__ = [
    "BUILT_IN",
    "BernsteinLevis",
    "Declaration",
    "Design",
    "Epoch",
    "Evidence",
    "FixedPolicy",
    "Greedy",
    "Learner",
    "Levis",
    "PosteriorSampling",
    "Regression",
    "TightLevis",
    "Trigger",
    "UniformRandom",
    "Visits",
    "bernstein_radius",
    "count_type",
    "determinant_radius",
    "greedy_policy",
    "paper_radius",
    "static",
]
