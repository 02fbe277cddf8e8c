"""PSRL-SSP (Jafarnia-Jahromi, Chen, Jain and Luo, UAI 2023), with its draws and its planner."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from levis_jax._compilation.kernels import traced_once
from levis_jax._numerics.arrays import Array, by_dtype, dot, einsum, numpy_rules, real, take
from levis_jax._numerics.lanes import repeat
from levis_jax._numerics.triangular import eliminate, solve_upper
from levis_jax._numerics.xla import computed_once, total
from levis_jax.learners.parameters import Checked, number
from levis_jax.learners.protocol import Epoch, Learner, Visits, count_type
from levis_jax.learners.tabular.outcomes import Outcomes, value_iteration
from levis_jax.learners.triggers import Quota
from levis_jax.planning.tolerances import cost_unit, greedy_policy
from levis_jax.problems import Model
from levis_jax.status import Status

STICKS = 2  # that are broken off the prior's share, each for a state at random. The rest goes to a goal.
TOLERANCE = 1e-3  # of a sparse draw's plan, in units of cost
MAX_ROUNDS = 40  # of `dirichlet`. Each accepts over 95% of the entries, so one is left with a chance < 1e-52
MAX_IMPROVEMENTS = 200


class SparsePosterior(NamedTuple):
    """Its draws have few successors, so that a plan's cost follows the transitions seen."""

    outcomes: Outcomes
    episodes: Array  # [], those finished when the epoch began
    value: Array  # [S], of the last draw, from which the next plan starts

    @classmethod
    def start(cls, model: Model) -> Self:
        return cls(Outcomes.start(model), jnp.zeros((), count_type()), jnp.zeros(model.states))

    def planned(self, model: Model, cost: Array, mass: Array, key: Array) -> tuple[Array, Array]:
        """Q[A, n] of one draw, for cost[A, n] of order 1, and whether its values settled."""
        (share_key, stick_key, state_key), counts = jax.random.split(key, 3), real(self.outcomes.counts)
        weights = jnp.concatenate([counts, jnp.full((1, *cost.shape), mass)])
        shares = computed_once(dirichlet(share_key, weights, axis=0))
        waits = drawn(jax.random.exponential, stick_key, (STICKS, *cost.shape))
        left = computed_once(jnp.exp(-waits / mass))  # 1 - Beta(1, mass)
        sticks = shares[-1] * (1 - left) * jnp.cumprod(jnp.concatenate([left[:1] ** 0, left[:-1]]), axis=0)
        atoms = (drawn(jax.random.bits, state_key, sticks.shape, jnp.uint32) % model.states).astype(jnp.int32)
        chance = jnp.concatenate([shares[:-1], sticks])
        to = jnp.concatenate([self.outcomes.next_state.astype(jnp.int32), computed_once(atoms)])

        # Staying put is solved for, since a draw can leave a state as seldom as it likes.
        stays = to == model.live
        leaving = total(jnp.where(stays, 0, chance)) + shares[-1] * jnp.prod(left, axis=0)
        leaving = jnp.maximum(leaving, jnp.finfo(leaving.dtype).eps)
        moving = jnp.where(stays, 0, chance) / leaving
        tolerance = jnp.minimum(TOLERANCE, jnp.min(cost, where=cost > 0, initial=jnp.inf) / 2)
        return value_iteration(
            model, lambda value: cost / leaving + dot(moving, take(value, to)), tolerance, first=self.value
        )


class Posterior(NamedTuple):
    counts: Array  # [n, A, S], the transitions seen
    episodes: Array  # [], those finished when the epoch began


class PosteriorSampling(Learner, Checked, leaps=True):
    """Keeps a Dirichlet(`prior`) posterior for each state and action, and ignores the features.

    Each epoch samples a kernel and follows its optimal policy. An epoch ends when it has finished more
    episodes than the last one did, or when a pair's visits exceed twice their number at its start.

    Args:
        prior: the concentration on each next state. A plan then takes time in proportion to S²A, or more.
        prior_mass: for large tables, a sparse prior with this concentration in all, such as 1, in place of
            `prior`. A draw has the successors seen, two states at random, and a goal. No bound is derived.
        cost_floor: ρ.

    Raises:
        ValueError: a parameter is out of range.
    """

    _: KW_ONLY
    prior: float = number(default=0.1, above=0)
    cost_floor: float = number(default=0.0, at_least=0)
    prior_mass: float | None = number(default=None, above=0)

    def start(self, model: Model, key: Array) -> Epoch:
        zero = jnp.zeros((), count_type())
        if self.prior_mass is not None:
            return self._epoch(model, SparsePosterior.start(model), zero, key)
        counts = jnp.zeros((len(model.live), model.actions, model.states), count_type())
        return self._epoch(model, Posterior(counts, zero), zero, key)

    def update(self, model: Model, memory: Posterior | SparsePosterior, visits: Visits, key: Array) -> Epoch:
        last_episodes = visits.episodes - memory.episodes
        if isinstance(memory, SparsePosterior):
            memory = memory._replace(outcomes=memory.outcomes.add(visits), episodes=visits.episodes)
        else:
            index = jnp.arange(len(model.live)), visits.action, visits.next_state
            memory = Posterior(memory.counts.at[index].add(visits.arrivals), visits.episodes)
        return self._epoch(model, memory, last_episodes, key)

    @numpy_rules
    @traced_once
    def _epoch(self, model: Model, memory: Any, last_episodes: Array, key: Array) -> Epoch:
        (sample_key, tie_key), unit = jax.random.split(key), cost_unit(model, self.cost_floor)
        cost = jnp.maximum(model.cost, self.cost_floor)[model.live] / unit
        if isinstance(memory, SparsePosterior):
            q, settled = memory.planned(model, cost.T, real(self.prior_mass), sample_key)
            q, settled, visits = q.T, settled & ~memory.outcomes.lost.any(), memory.outcomes.visits.T
            memory = memory._replace(value=model.spread(q.min(axis=1)))
        else:
            kernel = dirichlet(sample_key, self.prior + real(memory.counts))[..., model.live]
            q, settled = policy_iteration(kernel, jnp.where(model.available[model.live], cost, jnp.inf))
            visits = memory.counts.sum(axis=2, dtype=count_type())
        policy = greedy_policy(model.spread(q), tie_key)
        trigger = Quota(memory.episodes + last_episodes, visits[jnp.arange(len(q)), policy[model.live]])
        status = jnp.where(settled, Status.OK, Status.UNCONVERGED)
        return Epoch(policy, trigger, memory, status, unit * model.spread(q.min(axis=1)))


def drawn(sampler: Callable[..., Array], key: Array, shape: tuple[int, ...], *options: Any) -> Array:
    """`sampler(key, shape)`. With several short axes, that takes XLA seconds to compile."""
    return sampler(key, (math.prod(shape),), *options).reshape(shape)


def dirichlet(key: Array, concentration: Array, axis: int = -1) -> Array:
    """One draw for each line of `concentration` along an axis, by Marsaglia and Tsang's rejection rule.

    These are among a seed's draws, so JAX's own sampler cannot stand in.
    """
    shape, (loop_key, boost_key) = concentration.shape, jax.random.split(key)
    shifted = concentration + 2 / 3  # their d, for a Gamma(concentration + 1)

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        round_, gamma = state
        normal_key, uniform_key = jax.random.split(jax.random.fold_in(loop_key, round_))
        normal = drawn(jax.random.normal, normal_key, shape)
        step = normal * jax.lax.rsqrt(9 * shifted)
        # d·(1 - v + log v) for v = (1 + step)³, in a form that does not cancel when d is large
        excess = shifted * (3 * (jnp.log1p(step) - step) - step**2 * (3 + step))
        accepted = jnp.log(drawn(jax.random.uniform, uniform_key, shape)) < normal**2 / 2 + excess
        return round_ + 1, jnp.where((gamma == 0) & accepted, shifted * (1 + step) ** 3, gamma)

    gamma = repeat(lambda state: state[1] == 0, attempt, (jnp.int32(0), jnp.zeros(shape)), MAX_ROUNDS)[1]
    # Gamma(a) = Gamma(a + 1)·U^(1/a), in logarithms because it underflows for small a.
    boost = drawn(jax.random.exponential, boost_key, shape) / concentration
    # A concentration of 0 has no share, even for a draw of exactly 0, whose boost is 0/0.
    return jax.nn.softmax(jnp.where(concentration > 0, jnp.log(gamma) - boost, -jnp.inf), axis)


def policy_iteration(kernel: Array, cost: Array) -> tuple[Array, Array]:
    """Q*[n, A] for kernel[n, A, n] and cost[n, A] of order 1, and whether the policy settled."""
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
