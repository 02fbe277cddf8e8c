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
    """What has been written down so far. An outcome is pair·M + slot, in the tables of all phases."""

    def __init__(self, max_transitions: int) -> None:
        self.rows: list[Row] = []
        self.counts: list[collections.Counter[int]] = []  # of each epoch's outcomes
        self.taken, self.room, self.nbytes = [np.zeros(0, np.int64)], max_transitions, 0
        self.offset = 0  # of this phase's outcomes

    def answered(self, account: Account, answer: Answer) -> None:
        """Begin an epoch. The first is not judged."""
        row: Row = {"step": account.steps, "episode": account.episodes, "gap_regret": float(account.sums[1])}
        row |= {"status": answer.status, "policy": account.policy, "info": account.audit.info}
        if account.phase is not None:
            row["problem"] = int(account.phase.problem)
            self.switched(account, judged=False)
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

    def switched(self, account: Account, *, judged: bool) -> None:
        """An epoch that goes on into a new phase has to hold there too."""
        assert account.phase is not None
        self.offset = int(account.phase.problem) * account.world.threshold.size
        if judged and account.audit.claim is not None:
            found = verdicts(account.world, account.audit.claim)
            self.rows[-1] |= {
                name: self.rows[-1][name] & x for name, x in found.items() if name != "distance"
            }

    def walked(self, outcomes: np.ndarray) -> None:
        outcomes = outcomes.astype(np.int64) + self.offset
        self.counts[-1].update(outcomes.tolist())
        if self.room:
            self.taken.append(outcomes[: self.room])
            self.room -= len(self.taken[-1])

    def leapt(self, pairs: np.ndarray, arrivals: np.ndarray) -> None:
        """Further arrivals[M, R], for the rows' pairs[R]."""
        slot, row = np.nonzero(arrivals)
        outcomes = self.offset + pairs[row].astype(np.int64) * len(arrivals) + slot
        self.counts[-1].update(dict(zip(outcomes, arrivals[slot, row], strict=True)))

    def finished(self, account: Account) -> Trace:
        (model, every, _), columns = account.task.inputs, dict(self._columns())
        world, each = (every, (every.problems,)) if account.phase else (account.world, ())
        for name in {"covered", "optimistic"} - account.judged:  # only the first epoch had what it takes
            columns.pop(name, None)
        named = functools.partial(_named, model, world)
        if columns["policy"] is not None:
            columns["policy"] = policy_of(model, columns["policy"])
        cells = [(epoch, *cell) for epoch, met in enumerate(self.counts) for cell in sorted(met.items())]
        epoch, outcome, count = np.array(cells, np.int64).reshape(-1, 3).T
        gap = np.zeros(each + model.cost.shape)
        gap[..., model.live, :] = world.gap.reshape(*each, -1, model.actions)
        counts = EpochCounts(**named(outcome), epoch=epoch, count=count)
        return Trace(
            epochs=Epochs(**columns),
            transitions=None if world.leaps else Transitions(**named(np.concatenate(self.taken))),
            counts=None if world.leaps and not cells else counts,
            runs=account.runs(),
            theta=None if world.theta is None else world.theta.reshape(*each, -1),
            optimal_value=world.ceiling.reshape(*each, -1),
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


def _named(model: Model, world: World, outcome: np.ndarray) -> dict[str, Any]:
    """The columns of `Transitions`."""
    pair = outcome // world.next_state.shape[1]
    problem, live_index, action = np.unravel_index(pair, (world.problems, len(model.live), model.actions))
    return {
        "state": model.live[live_index],
        "action": action.astype(np.int32),
        "next_state": world.next_state.ravel()[outcome],
        "cost": world.cost[pair] if world.cost.ndim == 1 else world.cost.ravel()[outcome],
        "problem": world.timetable and problem,
    }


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
