"""Leaps, against steps and the Numba loop."""

from collections.abc import Iterator

import levis_jax as lj
from bench.analysis import Row
from bench.measure.agreement import same_mean, with_failures
from bench.measure.runs import failed, timed_runs
from bench.sizes import Sizes


def hard(sizes: Sizes) -> Iterator[Row]:
    """The headline case by steps, and then its seeds by leaps to each horizon, all in one process."""
    ssp, leapt = lj.instances.hard(), {}
    runs, row = timed_runs(sizes, lj.simulate, ssp, sizes.seeds, sizes.episodes, engine="steps")
    yield with_failures(row, failed(runs)) | {"series": "steps", "size": sizes.episodes}
    for episodes in sizes.leap_episodes:
        leapt[episodes], row = _leaps(sizes, ssp, sizes.seeds, episodes)
        yield row | {"series": "leaps"}

    from bench.peers import compiled

    for episodes in (each for each in leapt if each <= sizes.leap_peer_episodes):
        theirs, row = timed_runs(
            sizes, compiled.simulate, ssp, min(sizes.checked_seeds, sizes.seeds), episodes
        )
        del row["peak_bytes"]  # the process's peak is the package's
        row |= same_mean(leapt[episodes], theirs, "leaps") | {"series": "numba", "size": episodes}
        yield with_failures(row, theirs.status != lj.Status.OK)


def grid(sizes: Sizes, rows: int, columns: int, episodes: int) -> Iterator[Row]:
    ssp = lj.instances.gridworld(rows=rows, columns=columns)
    yield _leaps(sizes, ssp, sizes.leap_grid_seeds, episodes)[1] | {"series": f"{rows}×{columns} grid"}


def _leaps(sizes: Sizes, ssp: lj.SSP, seeds: int, episodes: int) -> tuple[lj.Runs, Row]:
    """With the default checkpoints, each of which ends a leap."""
    runs, row = timed_runs(sizes, lj.simulate, ssp, seeds, episodes, engine="leaps", checkpoints=None)
    row |= {"size": episodes, "mean_gap_regret": runs.gap_regret[:, -1].mean()}
    return runs, with_failures(row, failed(runs) | (runs.overshoots > 0))
