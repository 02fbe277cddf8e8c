"""From the states of some seeds to their `Runs`, measured on the host against exact optima."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np

from levis_jax._numerics.arrays import Data
from levis_jax.learners import StepLearner
from levis_jax.problems import SSP, Changing, Model, Solution
from levis_jax.problems.coherence import require_room_for_problems
from levis_jax.problems.exact.batches import NUMBERS, policy_gaps, solve_all
from levis_jax.simulation.core.answers import policy_of
from levis_jax.simulation.core.audit import POLICY
from levis_jax.simulation.core.state import Inputs
from levis_jax.simulation.core.world import World
from levis_jax.simulation.runs import NEVER, Runs
from levis_jax.status import Status


@dataclasses.dataclass(frozen=True, eq=False)
class Optima:
    start_value: np.ndarray  # [problems], V* of the start
    problems: Sequence[SSP] | None  # if policies are evaluated
    # The rest are for a problem that changes.
    dynamic: np.ndarray | None = None  # [N], the sum of each episode's own V* up to each checkpoint
    static: np.ndarray | None = None  # [N], what the best fixed policy pays, if only costs change
    changes: np.ndarray | None = None  # as in `Runs`

    @classmethod
    def of(
        cls, problems: Sequence[SSP], best: Sequence[Solution], episodes: np.ndarray, *, kept: bool
    ) -> Self:
        """For the checkpoints episodes[N]."""
        found = cls(np.array([each.start_value for each in best]), problems if kept else None)
        if not isinstance(problems, Changing):
            return found
        dynamic, static = np.array([problems.episodes_of_each(k) @ found.start_value for k in episodes]), None
        if problems.only_costs:  # the best fixed policy is optimal for the mean costs
            require_room_for_problems(len(episodes), problems[0])
            costs, plain = np.array([each.cost for each in problems]), problems[0]._timed()
            means = [np.tensordot(problems.episodes_of_each(k) / k, costs, 1) for k in episodes]
            distinct, which = np.unique(means, axis=0, return_inverse=True)
            solved = solve_all([plain.with_cost(each) for each in distinct])
            static = episodes * np.array([each.start_value for each in solved])[which.ravel()]
        changes = problems.changes(episodes[-1])
        return dataclasses.replace(found, dynamic=dynamic, static=static, changes=changes)

    def paid(self, seeds: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        """[seeds, N] or [N]: the mean cost of optimal play up to each checkpoint."""
        if self.dynamic is not None:
            return self.dynamic
        value = self.start_value
        return episodes * (value if len(value) == 1 else value[seeds % len(value), None])

    def policy_gaps(self, world: World, seeds: np.ndarray, policies: np.ndarray) -> np.ndarray:
        """[seeds, N], for actions[seeds, N, n] or shares[seeds, N, n, A]. NaN gives NaN."""
        assert self.problems is not None
        found, problem = np.full(policies.shape[:2], np.nan), (seeds % world.problems)[:, None]
        if world.timetable is not None:
            problem = world.timetable.phase(world.recorded_episodes() - 1).problem
        rows = policies.reshape(*found.shape, -1)
        known = ~np.isnan(rows[..., 0])
        # Each distinct pair of a problem and a policy is evaluated once.
        rows = np.column_stack([np.broadcast_to(problem, found.shape)[known], rows[known]])
        as_bytes = rows.view(f"V{8 * np.size(rows, 1)}").ravel()
        _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
        distinct, gaps = rows[first], np.zeros(len(first))
        for index in np.unique(distinct[:, 0]).astype(int):
            own, gap = distinct[:, 0] == index, world.gap.reshape(world.problems, -1)[index]
            gaps[own] = _evaluated(
                self.problems[index], gap, distinct[own, 1:].reshape(-1, *policies.shape[2:])
            )
        found[known] = gaps[inverse]
        return found


def _evaluated(ssp: SSP, live_gap: np.ndarray, policies: np.ndarray) -> np.ndarray:
    """[U], from the gaps[n·A] and actions[U, n] or shares[U, n, A], as many at once as fit the memory."""
    model, gap, found = ssp.model, np.zeros(ssp.cost.shape), []
    gap[model.live], together = live_gap.reshape(-1, model.actions), 1 + NUMBERS // (model.states * gap.size)
    for part in np.split(policies, range(together, len(policies), together)):
        shares = part if part.ndim == 3 else part[..., None] == np.arange(model.actions)
        weight = np.zeros((len(part), *gap.shape))
        weight[:, model.live] = shares / shares.sum(axis=2, keepdims=True)
        found.append(policy_gaps(ssp, gap, weight))
    return np.concatenate(found)


def totals(sums: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """[...] float64, from sums[..., 2] of floats and their rounding errors."""
    return np.add(sums[..., 0], sums[..., 1], dtype=np.float64, out=out)


def runs_of(inputs: Inputs, state: Data, curves: np.ndarray, optima: Optima, judged: Collection[str]) -> Runs:
    """For a `RunState` in NumPy arrays, unpadded. A seed short of its end is TRUNCATED.

    curves[2, seeds, N] are the `totals` of its records, and are changed in place into the regrets.
    `judged` names the `verdicts` that the learner had.
    """
    (model, world, learner), here, audit = inputs, state.trajectory, state.audit
    episodes, stepwise = world.recorded_episodes(), isinstance(learner, StepLearner)
    reached = np.arange(len(episodes)) < here.recorded[:, None]
    if not reached[:, -1].all():
        curves[:, ~reached] = np.nan
    regret, gap = curves
    static_regret = None if optima.static is None else regret - optima.static
    regret -= optima.paid(state.seed, episodes)
    info = {name: np.where(reached.T, x.T, np.nan).T.astype(float) for name, x in state.reports.items()}
    policies = info.pop(POLICY, np.broadcast_to(np.nan, (*reached.shape, 1)))
    truncated = np.where(reached[:, -1], Status.OK, Status.TRUNCATED)
    uncovered = audit.uncovered_step.astype(np.int64) if "covered" in judged else None
    unoptimistic = audit.unoptimistic_step.astype(np.int64) if "optimistic" in judged else None
    return Runs(
        episodes=episodes,
        regret=regret,
        gap_regret=gap,
        seeds=state.seed.astype(np.int64),
        steps=here.steps.astype(np.int64),
        epochs=audit.epochs,
        status=np.maximum(audit.status, truncated).astype(np.int32),
        empty_epochs=audit.empty_epochs,
        unconverged_epochs=audit.unconverged_epochs,
        # The sets of a `StepLearner` are seen only at checkpoints, which can show a miss but not coverage.
        covered=None if uncovered is None or stepwise else uncovered == NEVER,
        optimistic=None if unoptimistic is None else unoptimistic == NEVER,
        overshoots=audit.overshoots,
        policy=None if state.decision.policy is None else _policies(model, state.decision.policy),
        info=info,
        uncovered_step=uncovered,
        unoptimistic_step=unoptimistic,
        visits=None if here.visits is None else _by_pair(model, here.visits),
        stepwise=stepwise,
        static_regret=static_regret,
        policy_gap=optima.policy_gaps(world, state.seed, policies) if world.records_policy else None,
        changes=optima.changes,
    )


def _policies(model: Model, tables: np.ndarray) -> np.ndarray:
    if np.any(tables != tables[:1]):
        return policy_of(model, tables)
    shared = policy_of(model, tables[:1])
    return np.broadcast_to(shared, (len(tables), *shared.shape[1:]))


def _by_pair(model: Model, visits: np.ndarray) -> np.ndarray:
    """From visits[seeds, n·A] to [seeds, S, A]."""
    table = np.zeros((len(visits), *model.cost.shape), np.int64)
    table[:, model.live] = visits.reshape(len(visits), -1, model.actions)
    return table
