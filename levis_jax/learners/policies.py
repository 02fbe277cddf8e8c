"""The greedy rule, and the paper's two baselines."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax.arrays import Array, Data, by_dtype, real
from levis_jax.learners.protocol import Epoch, Learner
from levis_jax.problems import Model, policy_probabilities


def greedy_policy(q: Array, key: Array) -> Array:
    """For each state of q[S, A], a uniform draw among the actions that tie for the least value.

    On the hard instance all actions tie for thousands of steps, so index order would decide the regret.
    Actions tie within 1e-7 in float64, and within 1e-5 of the value in float32.
    """
    best = jnp.min(q, axis=1, keepdims=True)
    tied = q <= best + jnp.maximum(1e-7, by_dtype(1e-13, 1e-5) * jnp.abs(best))
    rank = jnp.cumsum(tied, axis=1, dtype=jnp.uint32)
    pick = jax.random.bits(key, (len(q), 1), jnp.uint32) % jnp.maximum(rank[:, -1:], 1)
    return jnp.sum(rank <= pick, axis=1, dtype=jnp.int32)


class UniformRandom(Learner):
    """Draws each action afresh, uniformly among those that are available."""

    def start(self, model: Model, key: Array) -> Epoch:
        available = real(model.available)
        return Epoch(available / available.sum(axis=1, keepdims=True))


class FixedPolicy(Learner):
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
