"""What a run is measured against. It is exact, and on the host."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from levis_jax.problems import SSP, Solution
from levis_jax.problems.changes import Changing
from levis_jax.problems.coherence import require_room_for_problems
from levis_jax.problems.exact.batches import NUMBERS, solve_all
from levis_jax.problems.exact.policy_gaps import policy_gaps
from levis_jax.simulation.core.world import World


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
        dynamic, static = [problems.episodes_of_each(k) @ found.start_value for k in episodes], None
        if problems.only_costs:  # the best fixed policy is optimal for the mean costs
            require_room_for_problems(len(episodes), problems[0])
            costs, plain = np.array([each.cost for each in problems]), problems[0]._timed()
            means = [
                plain.with_cost(np.tensordot(problems.episodes_of_each(k) / k, costs, 1)) for k in episodes
            ]
            static = episodes * np.array([each.start_value for each in solve_all(means)])
        changes = problems.changes(episodes[-1])
        return dataclasses.replace(found, dynamic=np.array(dynamic), static=static, changes=changes)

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
