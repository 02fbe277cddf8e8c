"""Collecting a trace on the host."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from levis_jax._numerics.arrays import tree_bytes
from levis_jax.limits import require_memory
from levis_jax.planning import Ellipsoid
from levis_jax.problems import Model
from levis_jax.simulation.core.answers import Answer, policy_of
from levis_jax.simulation.core.audit import verdicts
from levis_jax.simulation.core.world import World
from levis_jax.simulation.host.account import Account, info_shapes
from levis_jax.simulation.traces import EpochCounts, Epochs, Trace, Transitions

ROW_BYTES = 4096  # of Python's objects for one epoch, beside its numbers

Row = dict[str, Any]  # of `Epochs`, with the policy as a `Decision` has it


class TraceRecorder:
    """What has been written down so far. An outcome is pair·M + slot."""

    def __init__(self, max_transitions: int) -> None:
        self.rows: list[Row] = []
        self.counts: list[collections.Counter[int]] = []  # of each epoch's outcomes
        self.taken, self.room, self.nbytes = [np.zeros(0, np.int32)], max_transitions, 0

    def answered(self, account: Account, answer: Answer) -> None:
        """Begin an epoch. The first is not judged."""
        row: Row = {"step": account.steps, "episode": account.episodes, "gap_regret": float(account.sums[1])}
        row |= {"status": answer.status, "policy": account.policy, "info": account.audit.info}
        for name, x in verdicts(account.world, answer).items():
            row[name] = x if self.rows or name == "distance" else True
        if answer.value is not None:
            row["value"] = answer.value
        if (region := answer.region) is not None:
            row |= {"center": region.center, "radius": region.radius, "half_width": _half_width(region)}
        row = jax.tree.map(np.array, row)
        self.nbytes += ROW_BYTES + 3 * tree_bytes(row) + 200 * (len(self.counts[-1]) if self.counts else 0)
        require_memory(self.nbytes, f"A trace of {len(self.rows) + 1:,} epochs, to episode {row['episode']},")
        self.rows.append(row)
        self.counts.append(collections.Counter())

    def walked(self, outcomes: np.ndarray) -> None:
        self.counts[-1].update(outcomes.tolist())
        if self.room:
            self.taken.append(outcomes[: self.room].copy())
            self.room -= len(self.taken[-1])

    def leapt(self, pairs: np.ndarray, arrivals: np.ndarray) -> None:
        """Further arrivals[M, R], for the rows' pairs[R]."""
        slot, row = np.nonzero(arrivals)
        self.counts[-1].update(dict(zip(pairs[row] * len(arrivals) + slot, arrivals[slot, row], strict=True)))

    def finished(self, account: Account) -> Trace:
        model, world, columns = account.task.inputs.model, account.world, dict(self._columns())
        for name in {"covered", "optimistic"} - account.judged:  # only the first epoch had what it takes
            columns.pop(name, None)
        named = functools.partial(_named, model, world)
        if columns["policy"] is not None:
            columns["policy"] = policy_of(model, columns["policy"])
        cells = [(epoch, *cell) for epoch, met in enumerate(self.counts) for cell in sorted(met.items())]
        epoch, outcome, count = np.array(cells, np.int64).reshape(-1, 3).T
        gap = np.zeros(model.cost.shape)
        gap[model.live] = world.gap.reshape(-1, model.actions)
        return Trace(
            epochs=Epochs(**columns),
            transitions=None if world.leaps else Transitions(*named(np.concatenate(self.taken))),
            counts=None if world.leaps and not cells else EpochCounts(*named(outcome), epoch, count),
            runs=account.runs(),
            theta=world.theta,
            optimal_value=world.ceiling,
            gap=np.where(model.available, gap, np.inf),
        )

    def _columns(self) -> Iterator[tuple[str, Any]]:
        """What only `start`, or only `update`, gives is NaN in the other rows."""
        for name in dict.fromkeys(name for row in self.rows for name in row):
            if name == "info":
                infos = [row[name] for row in self.rows]
                yield name, {key: _stacked(infos, key, np.nan) for key in info_shapes(infos)}
            else:
                yield name, _stacked(self.rows, name, name in ("covered", "optimistic") or np.nan)


def _named(
    model: Model, world: World, outcome: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The state, action, next state and cost of each."""
    pair = outcome // world.next_state.shape[1]
    cost = world.cost[pair] if world.cost.ndim == 1 else world.cost.ravel()[outcome]
    live_index, action = np.divmod(pair, model.actions)
    return model.live[live_index], action.astype(np.int32), world.next_state.ravel()[outcome], cost


def _half_width(region: Ellipsoid) -> np.ndarray:
    """[d], along each coordinate. NaN if the precision is singular."""
    try:
        return np.asarray(region.radius) * np.linalg.norm(np.linalg.inv(region.factor), axis=-2).ravel()
    except np.linalg.LinAlgError:
        return np.full(np.shape(region.center), np.nan)


def _stacked(rows: list[Row], name: str, blank: Any) -> np.ndarray | None:
    given = [row[name] for row in rows if row.get(name) is not None]
    if name == "policy" and (len(given) < len(rows) or len({x.shape for x in given}) > 1):
        return None
    return np.stack(np.broadcast_arrays(*(row.get(name, blank) for row in rows)))
