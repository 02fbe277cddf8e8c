"""What a run is measured against. It is exact, and on the host."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from levis_jax.problems import SSP, Solution
from levis_jax.problems.changes import Changing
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
        return (
            episodes
            * self.start_value[seeds % len(self.start_value) if len(self.start_value) > 1 else 0, None]
        )

    def policy_gaps(self, world: World, seeds: np.ndarray, policies: np.ndarray) -> np.ndarray:
        """[seeds, N], for actions[seeds, N, n] or probabilities[seeds, N, n, A]. NaN gives NaN."""
        assert self.problems is not None
        model, found = self.problems[0].model, np.full(policies.shape[:2], np.nan)
        problem = (seeds % world.problems)[:, None]
        if world.timetable is not None:
            problem = world.timetable.phase(world.recorded_episodes() - 1).problem
        known = ~np.isnan(rows := policies.reshape(*found.shape, -1))[..., 0]
        rows = np.column_stack([np.broadcast_to(problem, found.shape)[known], rows[known]])
        as_bytes = rows.view(f"V{8 * np.size(rows, 1)}").ravel()
        _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
        distinct, gaps = rows[first], np.zeros(len(first))
        for index in np.unique(distinct[:, 0]).astype(int):
            own, gap = np.flatnonzero(distinct[:, 0] == index), np.zeros(model.cost.shape)
            gap[model.live] = world.gap.reshape(world.problems, -1, model.actions)[index]
            for part in np.array_split(own, min(len(own), 1 + len(own) * model.states * gap.size // NUMBERS)):
                given = distinct[part, 1:].reshape(len(part), len(model.live), -1)
                weight = np.zeros((len(part), *gap.shape))
                weight[:, model.live] = given if policies.ndim == 4 else given == np.arange(model.actions)
                weight[:, model.live] /= weight[:, model.live].sum(axis=2, keepdims=True)
                gaps[part] = policy_gaps(self.problems[index], gap, weight)
        found[known] = gaps[inverse]
        return found
