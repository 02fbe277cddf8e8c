"""The paper's two baselines, which never change their policy."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, real
from levis_jax.learners.protocol import Epoch, Learner
from levis_jax.problems import Model, policy_probabilities


class UniformRandom(Learner, leaps=True, hidden_costs=True):
    """Draws each action afresh, uniformly among those that are available."""

    def start(self, model: Model, key: Array) -> Epoch:
        available = real(model.available)
        return Epoch(available / available.sum(axis=1, keepdims=True))

    def _fixed_policy(self, model: Model) -> np.ndarray | None:
        uniform = model.available / model.available.sum(axis=1, keepdims=True)
        return uniform if type(self) is UniformRandom else None


class FixedPolicy(Learner, leaps=True, hidden_costs=True):
    """Follows policy[S], or draws from probabilities[S, A]. The entries of goal states are ignored."""

    policy: Data

    def __init__(self, policy: Any) -> None:
        policy = np.asarray(policy)
        if policy.ndim not in (1, 2) or policy.dtype.kind not in "iufb":
            raise ValueError(f"policy must be actions[S] or probabilities[S, A], and is {policy!r}.")
        self.__dict__["policy"] = policy.astype(np.float64)

    def check(self, model: Model) -> None:
        policy_probabilities(model, self.policy)

    def start(self, model: Model, key: Array) -> Epoch:
        return Epoch(self.policy if self.policy.ndim == 2 else self.policy.astype(jnp.int32))

    def _fixed_policy(self, model: Model) -> np.ndarray | None:
        return self.policy if type(self) is FixedPolicy else None
