"""PSRL-SSP (Jafarnia-Jahromi, Chen, Jain and Luo, UAI 2023)."""

from dataclasses import KW_ONLY
from typing import NamedTuple

import jax
import jax.numpy as jnp

from levis_jax.arrays import Array, by_dtype, einsum, real
from levis_jax.checks import check_number
from levis_jax.learners.dirichlet import dirichlet
from levis_jax.learners.policies import greedy_policy
from levis_jax.learners.protocol import Epoch, Learner, Trigger, Visits
from levis_jax.planning.factor import eliminate, solve_upper
from levis_jax.planning.lanes import repeat
from levis_jax.problems.model import Model
from levis_jax.status import Status

MAX_IMPROVEMENTS = 200


class Posterior(NamedTuple):
    counts: Array  # [n, A, S] int32, the transitions seen
    episodes: Array  # [] int32, those finished when the epoch began


class Quota(Trigger):
    visits: Array  # [n] int32, the earlier visits to each pair of the policy
    episodes: Array  # [] int32, the most that may be finished in all

    def due(self, visits: Visits) -> Array:
        return jnp.any(visits.count > self.visits) | (visits.episodes > self.episodes)


class PosteriorSampling(Learner):
    """Keeps a Dirichlet(`prior`) posterior for each state and action, and ignores the features.

    Each epoch samples a kernel and follows its optimal policy. An epoch ends when it has finished more
    episodes than the last one did, or when a pair's visits exceed twice their number at its start.
    """

    _: KW_ONLY
    prior: float = 0.1
    cost_floor: float = 0.0

    def __post_init__(self) -> None:
        check_number("prior", self.prior, above=0)
        check_number("cost_floor", self.cost_floor, at_least=0)

    def start(self, model: Model, key: Array) -> Epoch:
        counts = jnp.zeros((len(model.live), model.actions, model.states), jnp.int32)
        return self._epoch(model, Posterior(counts, jnp.int32(0)), jnp.int32(0), key)

    def update(self, model: Model, memory: Posterior, visits: Visits, key: Array) -> Epoch:
        counts = memory.counts.at[jnp.arange(len(model.live)), visits.action, visits.next_state].add(
            visits.arrivals
        )
        return self._epoch(model, Posterior(counts, visits.episodes), visits.episodes - memory.episodes, key)

    def _epoch(self, model: Model, posterior: Posterior, last_episodes: Array, key: Array) -> Epoch:
        sample_key, tie_key = jax.random.split(key)
        kernel = dirichlet(sample_key, self.prior + real(posterior.counts))
        cost = jnp.where(model.available, jnp.maximum(model.cost, self.cost_floor), jnp.inf)[model.live]
        q, settled = _policy_iteration(kernel[..., model.live], cost)
        policy = greedy_policy(model.spread(q), tie_key)
        seen = posterior.counts[jnp.arange(len(q)), policy[model.live]].sum(axis=1, dtype=jnp.int32)
        status = jnp.where(settled, Status.OK, Status.UNCONVERGED)
        trigger = Quota(seen, posterior.episodes + last_episodes)
        return Epoch(policy, trigger, posterior, status, model.spread(q.min(axis=1)))


def _policy_iteration(kernel: Array, cost: Array) -> tuple[Array, Array]:
    """Q*[n, A] for kernel[n, A, n] among the live states, and whether the policy settled."""
    # A sampled exit probability can round to 0. A sliver of discount keeps every policy's value finite.
    kernel = kernel * (1 - by_dtype(1e-10, 1e-5))
    rows = jnp.arange(len(cost))

    def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        policy = state[0]
        upper = eliminate(jnp.column_stack([jnp.eye(len(cost)) - kernel[rows, policy], cost[rows, policy]]))
        value = solve_upper(upper[:, :-1], upper[:, -1:])[:, 0]
        q = cost + einsum("sat,t->sa", kernel, value)
        better = q.min(axis=1) < q[rows, policy] * (1 - by_dtype(1e-13, 1e-6)) - by_dtype(1e-13, 1e-6)
        return jnp.where(better, q.argmin(axis=1), policy), q, jnp.any(better)

    first = jnp.argmin(jnp.where(cost < jnp.inf, kernel.sum(axis=2), jnp.inf), axis=1)
    _, q, changed = repeat(lambda state: state[2], improve, (first, cost, jnp.bool(True)), MAX_IMPROVEMENTS)
    return q, ~changed
