"""Running the leaderboard: every learner on one fixed suite, as stored studies."""

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from levis_jax._compilation.code import BUILD
from levis_jax._host.errors import LevisWarning, StudyError
from levis_jax._host.files import PathLike, atomic
from levis_jax._host.scalars import check_number
from levis_jax.learners import Learner
from levis_jax.limits import TooLargeError
from levis_jax.problems import evaluate
from levis_jax.problems.exact.chains import IllConditionedError
from levis_jax.problems.files import load_problem, save_problem
from levis_jax.simulation.core.decisions import prepared
from levis_jax.status import Status
from levis_jax.study import suite
from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.choices import tuning_score
from levis_jax.study.analysis.comparisons import counts
from levis_jax.study.figures.style import save_figure
from levis_jax.study.running.preparing import Scheduler
from levis_jax.study.running.runner import execute
from levis_jax.study.spec.building import Builder
from levis_jax.study.spec.points import Choice, Point, require_learners
from levis_jax.study.spec.schema import Settings
from levis_jax.study.spelling import match
from levis_jax.study.standings import Entry, Leaderboard, Regret
from levis_jax.study.suite import Rival, SuiteProblem
from levis_jax.study.worst_case import search

TIME_LIMIT = 40.0
TUNING_SEEDS = 8
LONGEST_STEPPED = 10**7  # episodes that are asked of a learner which cannot leap
BRIEF = 1000  # episodes of the search or of tuning, for a learner that did not reach its horizon
OVER_TIME = "over the time limit"


def leaderboard(
    learners: Mapping[str, Learner | Callable[..., Learner]] | None = None,
    *,
    out: PathLike = "results/leaderboard",
    racetrack: PathLike | None = None,
    problems: Sequence[str] | None = None,
    time_limit: float = TIME_LIMIT,
    progress: Callable[[str], object] | None = None,
) -> Leaderboard:
    """Run every built-in learner, and your own, on the suite.

    It writes leaderboard.md, .png and .pdf to `out`. The runs are kept there as studies, so a second call
    with the same package and time limit runs only what is new.

    Args:
        learners: by label, a learner, or a class or a function that makes one. A `value_bound` gets B*.
        racetrack: its file, for `load_problem`. Without it, that problem is left out.
        problems: the names of those to run. The default is all.
        time_limit: seconds for one learner on one problem, after compilation. Some get two or three times
            that. A horizon that some seed has not reached by then gets no figure.
        progress: gets a line for each run, as it begins.

    Raises:
        StudyError: an unknown problem, the racetrack without its file, or a built-in learner's label.
        Interrupted: as in `run`.
    """
    check_number("time_limit", time_limit, above=0)
    require_learners(learners := learners or {})
    if taken := [label for label in suite.RIVALS if label in learners]:
        raise StudyError(f"The label {taken[0]!r} is that of a built-in learner. Choose another.")
    own = {label: Rival(maker) for label, maker in learners.items()}
    events = _chosen(suite.problems(racetrack), problems)
    folder = Path(out, "studies", f"{BUILD}-{jax.default_backend()}-{time_limit:g}s")
    say, entries = functools.cache(progress or str), []  # each line once
    with jax.enable_x64(True):
        for event in events:
            contest = _Contest(event, folder, time_limit * event.time_factor, say)
            entries += contest.entries(own | suite.RIVALS)  # the user's first, so that a fault shows soon
    board = Leaderboard(events, entries, list(own))
    with atomic(Path(out, "leaderboard.md")) as file:
        file.write(str(board).encode())
    save_figure(board.figure(), Path(out, "leaderboard"))
    return board


def _chosen(events: list[SuiteProblem], problems: Sequence[str] | None) -> list[SuiteProblem]:
    if not problems:
        return events
    known = dict.fromkeys([*(event.name for event in events), "racetrack", "racetrack_table"])
    names = {match(x, known, "problem") for x in ([problems] if isinstance(problems, str) else problems)}
    if len(chosen := [event for event in events if event.name in names]) < len(names):
        raise StudyError("The racetrack is not shipped with the package. Give its file with --racetrack.")
    return chosen


class _Contest:
    """One problem's studies: the tuning, the runs that are ranked, and those on each worst θ*."""

    def __init__(
        self, event: SuiteProblem, folder: Path, seconds: float, say: Callable[[str], object]
    ) -> None:
        self.event, self.folder, self.seconds, self.say = event, folder, seconds, say
        self.builder, self.problem = Builder(Path()), Choice.of(event.truths, event.title)
        self.found: dict[str, Entry] = {}

    def entries(self, rivals: dict[str, Rival]) -> list[Entry]:
        event, points = self.event, {}
        for label, rival in rivals.items():
            if rival.problems is None or event.name in rival.problems:
                self.found[label] = Entry(event.name, label)
                choice = Choice.of(rival.source, label, **rival.options or {})
                if point := self._admitted(self.found[label], choice):
                    points[label] = point
        untuned = {label: point for label, point in points.items() if not rivals[label].scales}
        points = untuned | self._tuned(points, rivals)
        simulated = [point for label, point in points.items() if not any(self.found[label].regret)]
        for point, cell in self._run(event.name, simulated, range(event.seeds), event.horizons[0]):
            self._enter(self.found[point.learner.place], cell)
        if event.searched:
            self._search([point for label, point in points.items() if not self.found[label].refused])
        return list(self.found.values())

    def _admitted(self, entry: Entry, choice: Choice) -> Point | None:
        """None if the learner refuses the problem. A policy that never changes gets its exact regret."""
        (short, long), model = self.event.horizons, self.event.truths[0].model
        point = Point(self.problem, choice, long, time_limit=self.seconds)
        learner = self.builder.learner(point)[0]
        try:
            prepared(model, learner)
        except ValueError as error:
            entry.notes.append(f"refused: {_first_sentence(error)}")
            return None
        if (policy := learner._fixed_policy(model)) is not None:
            with contextlib.suppress(IllConditionedError):
                paid = np.mean([evaluate(ssp, policy).start_value for ssp in self.event.truths])
                least = np.mean([best.start_value for best in self.builder.problem(self.problem).solutions()])
                each = max(float(paid - least), 0)
                entry.regret, entry.notes = (Regret(each * short), Regret(each * long)), ["exact"]
                return point
        if long > LONGEST_STEPPED and not learner.declare().leaps:
            entry.notes.append("cannot leap")
            return point._replace(episodes=short)
        return point

    def _tuned(self, points: dict[str, Point], rivals: dict[str, Rival]) -> dict[str, Point]:
        """With the best trial at the short horizon, or else early on, by seeds that are not ranked."""
        short, first, trials, tuned = self.event.horizons[0], self.event.seeds, [], {}
        for label, point in points.items():
            for scale in rivals[label].scales:
                choice = point.learner._replace(values=point.learner.values | {rivals[label].scaled: scale})
                trials.append(Point(self.problem, choice, short, time_limit=self.seconds / 4))
        held_out, brief = range(first, first + min(first, TUNING_SEEDS)), min(BRIEF, short)
        cells = self._run(f"{self.event.name}-tuning", trials, held_out, brief)
        for label in dict.fromkeys(trial.learner.place for trial, _ in cells):
            own = [(trial, cell) for trial, cell in cells if trial.learner.place == label]
            scores = [(tuning_score(cell), tuning_score(cell, index=0)) for _, cell in own]
            late, early = min(scores)  # the early mean breaks ties, as between those that ran out of time
            if early == math.inf:
                self.found[label].notes.append(OVER_TIME)
                continue
            best, key = scores.index((late, early)), rivals[label].scaled
            tuned[label] = points[label]._replace(learner=own[best][0].learner)
            note = f"{key} = {tuned[label].learner.values[key]:g}"
            note += ", at an end of its range" if best in (0, len(own) - 1) else ""
            note += "" if late < math.inf else f", chosen at {brief:,} episodes"
            self.found[label].notes.append(note)
        return tuned

    def _enter(self, entry: Entry, cell: Cell) -> None:
        found, (short, long) = counts(cell), self.event.horizons
        entry.regret = Regret.of(cell, short), Regret.of(cell, long)
        entry.covered, entry.optimistic = found.covered, found.optimistic
        entry.stepwise = cell._record.by_steps
        entry.seconds = float(np.mean(cell.values("seconds"))) if entry.regret[1] else None
        stopped = np.equal(cell.values("status"), Status.TRUNCATED)
        capped = int(np.sum(stopped & np.greater_equal(cell.values("steps"), cell["max_steps"])))
        if capped < found.truncated or cell.count < cell.requested:
            entry.notes.insert(0, OVER_TIME)
        entry.notes += notes.worded(found.named_trouble | {"truncated": capped})
        entry.notes += dict.fromkeys(map(_first_sentence, cell.warnings))

    def _search(self, points: list[Point]) -> None:
        """Each worst θ* is kept as a file, under the token of the cell that the search stands for."""
        seeds, name, finals = range(self.event.searched), f"{self.event.name}-worst", []
        short, long = self.event.horizons
        for point in points:
            label = point.learner.place
            asked = Point(self.problem, point.learner, long if self.found[label].regret[1] else BRIEF)
            record = Scheduler(self._settings(seeds, short), self.builder).job(asked).record
            path = self.folder / name / "problems" / f"{record.token}.npz"
            learner = self.builder.learner(asked)[0]  # made once, or the worst θ* would give it another B*
            if not path.exists() or (record.learner.traced_with and not record.learner.computes):
                self.say(f"Searching for the worst θ* of {label}")
                save_problem(search(self.event.truths[0], learner, asked.episodes, len(seeds)), path)
            worst = Choice.of(load_problem(path), f"the worst θ* of {label}")
            finals.append(Point(worst, Choice.of(learner, label), asked.episodes))
        for point, cell in self._run(name, finals, seeds, short):
            entry, regret = self.found[point.learner.place], Regret.of(cell, cell.episodes)
            entry.worst_case = regret and (regret, cell.episodes)
            entry.notes += [f"{each} on the worst θ*" for each in notes.worded(counts(cell).named_trouble)]

    def _settings(self, seeds: range, checkpoint: int) -> Settings:
        long = self.event.horizons[1]
        return Settings(episodes=long, seeds=seeds.stop, checkpoints=[checkpoint], dtype="float64")

    def _run(self, name: str, points: list[Point], seeds: range, checkpoint: int) -> list[tuple[Point, Cell]]:
        """As one study. A learner that does not fit the memory is noted, and has no cell."""
        together = len(seeds) if any(point.time_limit for point in points) else None  # to share that limit
        settings, fitting, jobs = self._settings(seeds, checkpoint), [], []
        scheduler = Scheduler(settings, self.builder, self.folder / name, seeds, chunk_size=together)
        for point in points:
            try:
                job = scheduler.job(point)
                job.require_room()
            except ValueError as error:
                if not isinstance(error.__cause__ or error, TooLargeError):
                    raise
                self.found[point.learner.place].notes = ["refused: too much memory"]
            else:
                fitting.append(point)
                jobs.append(job)
        if not jobs:
            return []
        with warnings.catch_warnings(action="ignore", category=LevisWarning):  # the notes have them
            schedule = scheduler.schedule(jobs)
        study = execute(schedule, self.folder / name, lambda title, _: self.say(title))
        return list(zip(fitting, study.cells, strict=True))


def _first_sentence(message: object) -> str:
    return str(message).split(". ")[0].rstrip(".")
