"""Whether a stored cell's seeds come out again, where no trace can tell that its learner is today's."""

import functools
import math
import time

import numpy as np

from levis_jax.simulation import Runs, Simulation
from levis_jax.simulation.runs import INFO, rows_of
from levis_jax.study.storage.store import SECONDS, Store

GROUP = 4  # seeds that are run again at once
MORE_SECONDS = 2.0  # for further groups, after the first
SAMPLED = 256  # seeds at most, from all over the cell
# Regret is a difference of large numbers, and older files do not say when a failure came.
_PASSED_OVER = {"regret", "static_regret", "uncovered_step", "unoptimistic_step"}


def comes_out_again(store: Store, slot: int, simulation: Simulation) -> bool:
    tolerance = 1e-9 if store.manifest.cells[slot].dtype == "float64" else 1e-4
    if not (files := store.listed("runs", slot)):
        return _state_comes_out_again(store, slot, simulation, tolerance)
    read, rng = functools.lru_cache(GROUP)(functools.partial(store.runs, slot)), np.random.default_rng(0)
    ends, deadline = np.cumsum([0, *map(len, files)]), math.inf
    places = rng.choice(ends[-1], min(SAMPLED, ends[-1]), replace=False)
    for group in np.split(places, range(GROUP, len(places), GROUP)):
        found = zip(group, ends.searchsorted(group, "right") - 1, strict=True)
        rows = [rows_of(read(files[file]), [place - ends[file]]) for place, file in found]
        batch = simulation.start([row.seeds[0] for row in rows], GROUP)
        again = simulation.result(simulation.advance(batch, math.inf))
        if not all(_agree(row, rows_of(again, [i]), tolerance) for i, row in enumerate(rows)):
            return False
        if time.monotonic() > (deadline := min(deadline, time.monotonic() + MORE_SECONDS)):
            break
    return True


def _agree(stored: Runs, again: Runs, tolerance: float, reached: np.ndarray | None = None) -> bool:
    """In all that both have, or else in their curves, at the checkpoints that were `reached`."""
    old, new = stored.arrays(), again.arrays()
    pairs = {name: (old[name], new[name]) for name in old.keys() & new.keys() - _PASSED_OVER}
    if reached is not None:
        curves = [name for name in pairs if name == "gap_regret" or name.startswith(INFO)]
        pairs = {name: (old[name][reached], new[name][reached]) for name in curves}
    return all(
        x.shape == y.shape and np.allclose(x, y, tolerance, 0, equal_nan=True) for x, y in pairs.values()
    )


def _state_comes_out_again(store: Store, slot: int, simulation: Simulation, tolerance: float) -> bool:
    if not (saved := store.listed("state", slot)):
        return True
    snapshot = {name: x[:GROUP] for name, x in store.read_state(slot, saved[0]).items() if name != SECONDS}
    try:
        stored = simulation.result(simulation.restore(snapshot))
    except ValueError:  # it keeps other things in its memory
        return False
    reached, batch = ~np.isnan(stored.gap_regret), simulation.start(stored.seeds)
    while True:  # every seed ends by max_steps
        again = simulation.result(batch := simulation.advance(batch, 0.1))
        if simulation.finished(batch) or not np.isnan(again.gap_regret[reached]).any():
            return _agree(stored, again, tolerance, reached)
