"""A stochastic shortest path problem: what a learner may see, and the truth that it may not."""

import dataclasses
from typing import Any

import jax
import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems import graph, schema
from levis_jax.problems.costs import cost_table
from levis_jax.problems.model import Model


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SSP:
    """A problem on the host, in read-only NumPy arrays. Build one with a `from_*` function.

    Each row of the successor lists ascends and sums to 1. Its padding comes last, has probability 0 and
    repeats the last successor. Goals and unavailable actions stay where they are.
    """

    model: Model
    successor: np.ndarray  # [S, A, M] int32
    probability: np.ndarray  # [S, A, M]
    start: np.ndarray  # [S], a distribution
    parameter: np.ndarray | None  # [d]; None for tabular features, whose θ* is the kernel
    goal_features: np.ndarray | None = None  # [any, d], goals' features that shaped a derived valid set

    def __post_init__(self) -> None:
        for leaf in jax.tree.leaves([getattr(self, field.name) for field in dataclasses.fields(self)]):
            if isinstance(leaf, np.ndarray):
                leaf.setflags(write=False)

    def __repr__(self) -> str:
        model = self.model
        return (
            f"SSP(states={model.states}, actions={model.actions}, d={model.dimension}, "
            f"features={type(model.features).__name__}, valid={type(model.valid).__name__})"
        )

    @property
    def theta(self) -> np.ndarray:
        """θ* as [d]. For tabular features it is the dense kernel, built on each request."""
        return self.kernel().ravel() if self.parameter is None else self.parameter

    def kernel(self) -> np.ndarray:
        """The true kernel as a dense [S, A, S']."""
        states, actions = self.model.cost.shape
        require_memory(
            8 * states**2 * actions, f"The dense kernel of {states:,} states and {actions:,} actions"
        )
        return graph.pair_matrix(self.successor, self.probability).toarray().reshape(states, actions, states)

    def with_cost(self, cost: Any) -> "SSP":
        """The same problem with another cost[S, A], or with one cost for every step."""
        acting = self.model.available & ~self.model.goal[:, None]
        return dataclasses.replace(self, model=self.model.replace(cost=cost_table(cost, acting)))

    def fingerprint(self) -> str:
        """A SHA-256 of the content, in hexadecimal.

        A derived `Polytope` is represented by the features that define it, because its own bits depend
        on the machine's linear algebra.
        """
        return schema.fingerprint(self)


def require_problem(ssp: Any) -> None:
    if not isinstance(ssp, SSP):
        hint = " Pass the problem itself: its `.model` lacks the true kernel." * isinstance(ssp, Model)
        raise ValueError(
            f"Expected a problem, such as from_features gives, and got {type(ssp).__name__}.{hint}"
        )


def zero_cost_cycle(ssp: SSP) -> np.ndarray:
    """The live states from which some policy avoids the goal for ever at no cost. Empty if there are none."""
    require_problem(ssp)
    return cycle_within(ssp, ssp.model.cost == 0)


def cycle_within(ssp: SSP, pairs: np.ndarray) -> np.ndarray:
    """The live states from which a policy that keeps to pairs[S, A] can avoid the goal for ever."""
    allowed = ssp.model.available & ~ssp.model.goal[:, None] & pairs
    if not allowed.any():
        return np.zeros(0, np.intp)
    return graph.closed_states(graph.pair_matrix(ssp.successor, ssp.probability), allowed)
