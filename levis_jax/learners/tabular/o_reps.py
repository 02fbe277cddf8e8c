"""SSP-O-REPS: mirror descent over occupancies, for a known kernel and costs that change."""

import math
from dataclasses import KW_ONLY
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, by_dtype, einsum, take
from levis_jax._numerics.lanes import repeat, select
from levis_jax._numerics.triangular import eliminate, solve_upper
from levis_jax.learners.parameters import Checked, number
from levis_jax.learners.protocol import Epoch, Learner, Visits
from levis_jax.learners.triggers import Quota
from levis_jax.limits import require_memory
from levis_jax.problems import SSP, Model, graph, solve
from levis_jax.problems.changes import Changing
from levis_jax.status import Status

NEWTON_STEPS = 1000


class Flows(NamedTuple):
    """An occupancy q[n·A] >= 0 is 0 unless `usable`, and has q·balance = start."""

    balance: Data  # [n·A, n]: 1 at the pair's own state, less its chance of leading to each
    start: Data  # [n]
    usable: Data  # [n·A] bool: available, in a state that can be reached

    @classmethod
    def of(cls, ssp: SSP) -> Self:
        model, live = ssp.model, ssp.model.live
        require_memory(64 * len(live) ** 2 * model.actions, f"OReps on {len(live):,} states")
        kernel = graph.pair_matrix(ssp.successor, ssp.probability)
        reached = graph.reaches(graph.policy_chain(kernel, model.available).T, ssp.start > 0)
        balance = np.eye(len(live))[:, None] - ssp.kernel()[live][:, :, live]
        usable = (model.available & reached[:, None])[live].ravel()
        return cls(balance.reshape(-1, len(live)), ssp.start[live], usable)


def projected(flows: Flows, log_weight: Array, max_time: Data) -> tuple[Array, Array]:
    """ln q[n·A] of the occupancy with Σq <= max_time that is nearest in KL, and whether it was found.

    The limit on Σq is an equation if the projection without it breaks it, and otherwise it plays no part.
    """
    free, found = _balanced(flows.balance, flows.start, flows.usable, log_weight, jnp.bool(True))
    binds = jnp.exp(free).sum(where=flows.usable) > max_time
    timed = jnp.pad(flows.balance, ((0, 0), (0, 1)), constant_values=1), jnp.append(flows.start, max_time)
    log_q, also = _balanced(*timed, flows.usable, free, binds)
    return log_q, found & also


def _balanced(
    matrix: Array, target: Array, usable: Array, log_q: Array, wanted: Array
) -> tuple[Array, Array]:
    """Newton's method on the dual: it adds matrix[J, m]·y to ln q[J], until q·matrix = target[m]."""

    def residual(log_q: Array) -> tuple[Array, Array]:
        q = jnp.where(usable, jnp.exp(log_q), 0)
        return q, target - einsum("j,jm->m", q, matrix)

    def pending(log_q: Array) -> Array:
        q, error = residual(log_q)
        return wanted & ~(jnp.abs(error).max() <= by_dtype(1e-11, 1e-5) * (1 + q.sum()))

    def step(log_q: Array) -> Array:
        q, error = residual(log_q)
        ridge = by_dtype(1e-13, 1e-6) * (1 + q.sum()) * jnp.eye(len(target))  # for states with no occupancy
        hessian = einsum("jm,j,jk->mk", matrix, q, matrix) + ridge
        upper = eliminate(jnp.column_stack([hessian, error]))
        change = einsum("jm,m->j", matrix, solve_upper(upper[:, :-1], upper[:, -1:])[:, 0])
        # For a sum of exponentials, this length always lowers the objective. It tends to 1.
        rise = jnp.max(change, where=usable, initial=1e-9)
        return select(pending(log_q), log_q + jnp.where(usable, change, 0) * jnp.log1p(rise) / rise, log_q)

    log_q = repeat(pending, step, log_q, NEWTON_STEPS)
    return log_q, ~pending(log_q)


class OReps(Learner, Checked, hidden_costs=True):
    """SSP-O-REPS (Rosenberg and Mansour, 2021), for costs that change, under full feedback.

    It is told the kernel, the least cost and the number of episodes K. It plans after every episode, in
    time that is cubic in the number of states. Costs are divided by their bound.

    Args:
        step_size: η. The default is min(1/2, √(T·ln(SAT) / (DK))), where D is the diameter.
        max_time: T, the most steps that its policies take on average. The default is D / c_min.
        flows: from the kernel. The simulator fills it in.
    """

    _: KW_ONLY
    step_size: float | None = number(default=None, above=0)
    max_time: float | None = number(default=None, above=0)
    flows: Any = None
    _uses_features = False

    def check(self, model: Model) -> None:
        if self.flows is None:
            raise ValueError('OReps needs lj.changing(..., feedback="full"), with new costs and one kernel.')

    def start(self, model: Model, key: Array) -> Epoch:
        return self._epoch(model, jnp.full(len(self.flows.usable), -1.0), jnp.int32(0))  # minimises Σ q·ln q

    def update(self, model: Model, memory: Array, visits: Visits, key: Array) -> Epoch:
        cost = take(visits.cost_table, model.live).ravel() / model.cost_bound
        return self._epoch(model, memory - self.step_size * cost, visits.episodes)

    def _epoch(self, model: Model, log_weight: Array, episodes: Array) -> Epoch:
        log_q, found = projected(self.flows, log_weight, self.max_time)
        policy = jax.nn.softmax(log_q.reshape(-1, model.actions), where=take(model.available, model.live))
        return Epoch(model.spread(policy), Quota(episodes), log_q, jnp.where(found, 0, Status.UNCONVERGED))

    def _informed(self, problems: Any, episodes: int) -> Self:
        if not (isinstance(problems, Changing) and problems.only_costs and problems.model.feedback == "full"):
            return self
        ssp, quickest = problems[0], solve(problems[0]._timed())
        least = min(each.cost[ssp._acting].min() for each in problems) / ssp.model.cost_bound
        if not (self.max_time or least):
            raise ValueError("Some cost is 0, so OReps needs max_time: a bound on the best policy's steps.")
        time = float(self.max_time or quickest.b_star / least)
        if time <= quickest.start_value:
            raise ValueError(f"max_time must be above {quickest.start_value:g}, the quickest policy's time.")
        tuned = math.sqrt(time * math.log(ssp.cost.size * time) / (quickest.b_star * episodes))
        return self.replace(step_size=self.step_size or min(0.5, tuned), max_time=time, flows=Flows.of(ssp))

    def _workspace(self, model: Model) -> int:
        return 3 * self.flows.balance.nbytes
