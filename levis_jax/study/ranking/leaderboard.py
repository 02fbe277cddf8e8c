"""Running the leaderboard."""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax
import joblib

from levis_jax._compilation import store
from levis_jax._host.files import PathLike, atomic
from levis_jax._host.machine import usable_cores
from levis_jax._host.scalars import check_number
from levis_jax.learners import Learner
from levis_jax.study.errors import StudyError
from levis_jax.study.figures.style import save_figure
from levis_jax.study.ranking import suite
from levis_jax.study.ranking.board import Leaderboard
from levis_jax.study.ranking.entries import Entry, cache_path, read_entry, run_entry, run_tuned, write_entry
from levis_jax.study.spelling import match

TIME_LIMIT = 40.0
MOST_WORKERS = 8  # each is a process with JAX in it


def leaderboard(
    learners: Mapping[str, Learner | suite.Maker] | None = None,
    *,
    out: PathLike = "results/leaderboard",
    racetrack: PathLike | None = None,
    problems: Sequence[str] | None = None,
    time_limit: float = TIME_LIMIT,
    progress: Callable[[str], object] | None = None,
) -> Leaderboard:
    """Run every built-in learner, and your own, on the suite.

    It writes leaderboard.md, .png and .pdf to `out`. The built-in learners' results are kept there, and are
    used again until the package changes.

    Args:
        learners: by label, a learner, or a class or a function that makes one. A `value_bound` gets B*.
        racetrack: its file, for `load_problem`. Without it, that problem is left out.
        problems: the names of those to run. The default is all.
        time_limit: seconds for one learner on one problem, after compilation. Some get two or three times
            that. A horizon that some seed has not reached by then gets no figure.
        progress: gets a line for each result.

    Raises:
        StudyError: an unknown problem, the racetrack without its file, or a built-in learner's label.
    """
    check_number("time_limit", time_limit, above=0)
    own, events, say = _checked(learners or {}), _chosen(suite.problems(racetrack), problems), progress or str
    entries = []
    for event, (label, maker) in itertools.product(events, own.items()):  # first, so that a fault shows soon
        entries.append(run_entry(event, label, suite.made(maker, event), time_limit))
        say(f"{event.title}: {label}")
    entries += _built_in(events, Path(out, "cache"), time_limit, say)

    board = Leaderboard(events, entries, list(own))
    with atomic(Path(out, "leaderboard.md")) as file:
        file.write(str(board).encode())
    save_figure(board.figure(), Path(out, "leaderboard"))
    return board


def _checked(learners: Mapping[str, Learner | suite.Maker]) -> Mapping[str, Learner | suite.Maker]:
    if not isinstance(learners, Mapping) or not all(
        isinstance(label, str) and (isinstance(maker, Learner) or callable(maker))
        for label, maker in learners.items()
    ):
        raise StudyError(
            f'learners must map labels to learners, as in {{"Mine": Mine()}}, and is {learners!r}.'
        )
    if taken := [label for group in suite.GROUPS for label in group if label in learners]:
        raise StudyError(f"The label {taken[0]!r} is that of a built-in learner. Choose another.")
    return learners


def _chosen(events: list[suite.SuiteProblem], problems: Sequence[str] | None) -> list[suite.SuiteProblem]:
    if not problems:
        return events
    known = list(dict.fromkeys([*(event.name for event in events), "racetrack", "racetrack_table"]))
    names = {
        match(name, known, "problem") for name in ([problems] if isinstance(problems, str) else problems)
    }
    if len(chosen := [event for event in events if event.name in names]) < len(names):
        raise StudyError("The racetrack is not shipped with the package. Give its file with --racetrack.")
    return chosen


def _built_in(
    events: list[suite.SuiteProblem], folder: Path, time_limit: float, say: Callable[[str], object]
) -> list[Entry]:
    """Compilation keeps only one core busy, so on a CPU each core gets a process of its own."""
    labels = [label for group in suite.GROUPS for label in group]
    paths = {
        (event.name, label): cache_path(folder, event, label, time_limit)
        for event in events
        for label in labels
        if suite.takes_part(label, event)
    }
    entries = {key: entry for key, path in paths.items() if (entry := read_entry(path))}
    families = [
        list(same) for _, same in itertools.groupby(events, lambda event: event.name.partition("_")[0])
    ]
    tasks = [
        [
            (event, label, group[label])
            for event in family
            for label in group
            if (event.name, label) in paths.keys() - entries.keys()
        ]
        for family in families
        for group in suite.GROUPS
    ]
    tasks = [task for task in tasks if task]
    workers = min(usable_cores(), MOST_WORKERS, len(tasks)) if jax.default_backend() == "cpu" else 1
    pool = joblib.Parallel(max(workers, 1), return_as="generator_unordered", batch_size=1)
    titles = {event.name: event.title for event in events}
    with warnings.catch_warnings():
        # joblib replaces a worker whose memory has grown, as compiled programs make it do. No job is lost.
        warnings.filterwarnings("ignore", "A worker stopped while")
        results = pool(joblib.delayed(_run)(task, time_limit, store.folder()) for task in tasks)
        for entry in itertools.chain.from_iterable(results):
            entries[entry.problem, entry.learner] = entry
            write_entry(paths[entry.problem, entry.learner], entry)
            say(f"{titles[entry.problem]}: {entry.learner} ({len(entries)} of {len(paths)})")
    return [entries[key] for key in paths]


def _run(
    task: list[tuple[suite.SuiteProblem, str, suite.Maker | suite.Tuned]],
    time_limit: float,
    programs: Path | None,
) -> list[Entry]:
    if True:
        return [
            run_tuned(event, label, suite.made(maker, event), maker.scales, time_limit)
            if isinstance(maker, suite.Tuned)
            else run_entry(event, label, suite.made(maker, event), time_limit)
            for event, label, maker in task
        ]
