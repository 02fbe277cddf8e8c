"""What a learner may know about a problem."""

from collections.abc import Callable
from typing import Any, Self, overload

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, real, take
from levis_jax._numerics.frozen import Frozen
from levis_jax.problems import inputs
from levis_jax.problems.entries import FeatureTable, checked_shares, mixture_family, tabular_family
from levis_jax.problems.features import Features, Kernel, Tabular
from levis_jax.problems.frame import NO_START, Frame, action_mask
from levis_jax.problems.polytope.derive import NO_KERNEL
from levis_jax.problems.valid import Polytope, Simplices


class _Tabular:
    """`Model.tabular(states, actions, cost)` builds a model, and `model.tabular` says whether it is such."""

    @overload
    def __get__(self, model: None, owner: type) -> Callable[..., "Model"]: ...
    @overload
    def __get__(self, model: "Model", owner: type) -> bool: ...
    def __get__(self, model: "Model | None", owner: type) -> Callable[..., "Model"] | bool:
        return self.tabular if model is None else isinstance(model.features, Tabular)

    @staticmethod
    def tabular(states: int, actions: int, cost: Any, *, goal: Any = -1, available: Any = None) -> "Model":
        """The model that allows every kernel (Example A.1)."""
        states, actions = inputs.count("states", states, 2), inputs.count("actions", actions, 1)
        inputs.require_pairs(states, actions)
        frame = Frame.checked(action_mask(available, states, actions), cost, NO_START, goal)
        return Model._of(frame, *tabular_family(frame.acting))


class Model(Frozen):
    """Features, costs, goals and the valid set. It holds nothing of θ*."""

    features: Features
    valid: Polytope | Simplices
    cost: Data  # [S, A], 0 at goals and for unavailable actions. NaN elsewhere, if costs are hidden.
    available: Data  # [S, A] bool, all true at goals
    goal: Data  # [S] bool
    live: Data  # [n] int32, the states that are not goals, in order
    cost_bound: Data = None  # [], if costs are hidden: the most that a step can cost
    feedback: str | None = None  # "full" or "bandit", if the costs change

    tabular = _Tabular()

    @classmethod
    def _of(cls, frame: Frame, features: Features, valid: Polytope | Simplices) -> Self:
        goal: Data = ~frame.acting.any(axis=1)
        available, live = frame.acting | goal[:, None], np.flatnonzero(~goal).astype(np.int32)
        return cls(features, valid, frame.cost, available, goal, live)

    @classmethod
    def from_features(cls, phi: Any, cost: Any, *, goal: Any = -1, available: Any = None) -> Self:
        """The model of `lj.from_features`, with no θ."""
        frame, entries, at_goals = table = FeatureTable.of_features(phi, cost, NO_START, goal, available)
        if not entries.sums()[frame.acting].any(axis=1).all():
            raise ValueError(f"{NO_KERNEL}: those of some state and action sum to 0. Is it not `available`?")
        valid = table.valid_set(None)[0]
        try:
            entries.mixed(valid.origin, table.rounding).normalised()
            at_goals.mixed(valid.origin, table.rounding).require_absorbing()
        except ValueError as error:
            raise ValueError(f"{NO_KERNEL}. At the nearest, {error}") from error
        return cls._of(frame, entries.packed(), valid)

    @classmethod
    def from_kernels(
        cls, kernels: Any, cost: Any, *, psi: Any = None, goal: Any = -1, available: Any = None
    ) -> Self:
        """The model of `lj.from_kernels`, with no weights."""
        frame, entries, _ = FeatureTable.of_kernels(kernels, cost, NO_START, goal, available)
        psi = None if psi is None else checked_shares(psi, frame.acting)
        return cls._of(frame, *mixture_family(entries, psi))

    def with_hidden_cost(self, bound: float) -> Self:
        """The same model, which says of costs only that each step's is from 0 to `bound`."""
        hidden = np.where(self.available & ~self.goal[:, None], np.nan, 0.0)
        return self.replace(cost=hidden, cost_bound=np.array(inputs.number("bound", bound)))

    @property
    def states(self) -> int:
        """S, with the goals."""
        return self.cost.shape[0]

    @property
    def actions(self) -> int:
        """A."""
        return self.cost.shape[1]

    @property
    def dimension(self) -> int:
        """d."""
        return self.features.dimension

    def spread(self, rows: Array) -> Array:
        """From rows[n, ...] over the live states to [S, ...], with zeros at the goals."""
        indices = jnp.arange(len(self.live), dtype=jnp.int32)
        live_index = jnp.zeros(self.states, jnp.int32).at[self.live].set(indices)
        return jnp.where(jnp.reshape(self.goal, (-1,) + (1,) * (rows.ndim - 1)), 0, take(rows, live_index))

    def phi(self, value: Array) -> Array:
        """φ_V as [d, A, n] over the live states. For tabular features this is large: d = S²A."""
        value = real(value)
        if not self.tabular:
            return self.features.apply(value)
        pair = self.live * self.actions + jnp.arange(self.actions)[:, None]
        block = jax.nn.one_hot(pair, self.states * self.actions, axis=0, dtype=float)
        return (block[:, None] * value[:, None, None]).reshape(-1, *pair.shape)

    def kernel(self, theta: Data) -> Kernel:
        """The transitions that theta[d] gives, or theta[S, A, d] with one θ for each state and action."""
        if not self.tabular:
            return self.features.kernel(theta[:, None, None] if theta.ndim == 1 else theta[self.live].T)
        pair = self.live * self.actions + np.arange(self.actions)[:, None]
        blocks = theta.reshape(-1, self.cost.size, self.states)
        return Kernel.dense(blocks[pair * (theta.ndim > 1), pair].transpose(2, 0, 1))
