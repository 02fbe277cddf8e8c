"""What a stochastic shortest path problem is, how to build one, and its exact values."""

from levis_jax._host.errors import LevisWarning
from levis_jax.problems.changes import Changing, changing
from levis_jax.problems.constructors.discounted import from_discounted
from levis_jax.problems.constructors.mixtures import from_factors, from_features, from_kernels
from levis_jax.problems.constructors.transitions import from_transitions
from levis_jax.problems.exact.values import Evaluation, Solution, evaluate, policy_probabilities, solve
from levis_jax.problems.model import Model
from levis_jax.problems.readers.csv_files import from_csv
from levis_jax.problems.readers.storm import from_storm
from levis_jax.problems.readers.toy_text import from_gymnasium, to_gymnasium
from levis_jax.problems.ssp import SSP, zero_cost_cycle

__all__ = [
    "SSP",
    "Changing",
    "Evaluation",
    "LevisWarning",
    "Model",
    "Solution",
    "changing",
    "evaluate",
    "from_csv",
    "from_discounted",
    "from_factors",
    "from_features",
    "from_gymnasium",
    "from_kernels",
    "from_storm",
    "from_transitions",
    "policy_probabilities",
    "solve",
    "to_gymnasium",
    "zero_cost_cycle",
]
