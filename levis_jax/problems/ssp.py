"""A stochastic shortest path problem: what a learner may see, and the truth that it may not."""

import dataclasses
import hashlib
from typing import Any

import jax
import numpy as np

from levis_jax.limits import require_memory
from levis_jax.problems import checks, graph
from levis_jax.problems.entries import Entries, successor_lists
from levis_jax.problems.features import Features
from levis_jax.problems.frame import Frame, cost_table
from levis_jax.problems.model import Model
from levis_jax.problems.valid import Polytope, Simplices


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
        model = self.model
        simplices = model.valid if isinstance(model.valid, Simplices) else None
        parts = [model.features, simplices, model.cost, model.available, model.goal]
        parts += [self.successor, self.probability, self.start, self.parameter, self.goal_features]
        digest = hashlib.sha256(f"{type(model.features).__name__} {type(model.valid).__name__}".encode())
        for leaf in jax.tree.leaves(parts):
            digest.update(str(leaf.shape).encode())
            digest.update(np.ascontiguousarray(leaf + 0.0, dtype="<f8").data)  # adding 0 turns -0 into 0
        return digest.hexdigest()


def assemble(
    frame: Frame,
    truth: Entries,
    features: Features,
    valid: Polytope | Simplices,
    theta: np.ndarray | None,
    *,
    goal_features: np.ndarray | None = None,
) -> SSP:
    """The last step of every constructor. `truth` holds the distributions of the acting pairs."""
    successor, probability = successor_lists(frame, truth)
    require_proper(successor, probability, frame.goal)
    if theta is not None:
        theta = theta.copy()
        if np.linalg.norm(theta) > np.sqrt(len(theta)) * (1 + checks.TOLERANCE):
            checks.warn(
                f"the norm of theta, ‖θ*‖ = {np.linalg.norm(theta):.6g}, is above √d = "
                f"{np.sqrt(len(theta)):.6g} (Assumption 3.1), so the paper's confidence sets may miss it. "
                "Divide theta by a constant and multiply the features by it"
            )
    model = Model(features, valid, frame.cost, frame.available, frame.goal, frame.live)
    return SSP(model, successor, probability, frame.start, theta, goal_features)


def require_proper(successor: np.ndarray, probability: np.ndarray, goal: np.ndarray) -> None:
    """Check Assumption 3.2, which holds exactly when every state has a path to a goal."""
    chain = graph.policy_chain(graph.pair_matrix(successor, probability), np.ones(successor.shape[:2]))
    trapped = np.flatnonzero(~graph.reaches(chain, goal))
    if trapped.size:
        raise ValueError(
            f"no proper policy exists: states {checks.listing(trapped)} are trapped, and cannot reach the "
            "goal under any policy"
        )


def zero_cost_cycle(ssp: SSP) -> np.ndarray:
    """The live states from which some policy avoids the goal for ever at no cost. Empty if there are none."""
    model = ssp.model
    free = model.available & ~model.goal[:, None] & (model.cost == 0)
    if not free.any():
        return np.zeros(0, np.intp)
    return graph.closed_states(graph.pair_matrix(ssp.successor, ssp.probability), free)
