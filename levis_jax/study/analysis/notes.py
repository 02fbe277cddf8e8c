"""What a table or a figure has to say of its cells: their names, their seeds, and any trouble."""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence

from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.comparisons import counts, dominating
from levis_jax.study.analysis.markup import mathematical, power
from levis_jax.study.storage.manifest import Part
from levis_jax.study.storage.store import CURVES, EXTRA_CURVES, SECONDS

STEPWISE = "‡"  # marks coverage or optimism that was looked at only at checkpoints
STEPWISE_NOTE = f"{STEPWISE} means at checkpoints: a learner that works by steps is not checked between them."
_WORDS = {name: name.replace("_", " ") for name in (*CURVES, *EXTRA_CURVES)} | {SECONDS: "seconds a seed"}
_DYNAMIC = "The problem changes, and dynamic regret is against each episode's own optimal policy."
_STATIC = "The costs change, and static regret is against the best fixed policy in hindsight."
_AGAINST = {"regret": _DYNAMIC, "gap_regret": _DYNAMIC, "static_regret": _STATIC}
_TROUBLE = {
    "empty": "with an empty set",
    "lapsed_trigger": "with a lapsed trigger",
    "lost_steps": "with lost steps",
    "uncovered": "with θ* outside a confidence set",
    "uncovered_at_checkpoints": "with θ* outside a confidence set at checkpoints",
    "dominating": "dominating the mean",
}


def marked(text: str, mark: str, condition: object) -> str:
    return f"{text} {mark}" if condition else text


def metric_name(metric: str, cells: Iterable[Cell] = ()) -> str:
    name = _WORDS.get(metric, metric)
    return f"dynamic {name}" if _DYNAMIC in comparators(cells, [metric]) else name


def comparators(cells: Iterable[Cell], metrics: Iterable[str]) -> list[str]:
    """Where a problem changes, sentences on what each regret is measured against."""
    changing = any(cell._record.changes is not None for cell in cells)
    return [*dict.fromkeys(_AGAINST[metric] for metric in metrics if changing and metric in _AGAINST)]


def label_of(part: Part, *, whole: bool = True) -> str:
    """With its mathematics. With `whole`, the values that set its cell apart follow it."""
    name = mathematical(part.math_label) if part.math_label else part.label
    return name + part.title.removeprefix(part.label) if whole else name


def with_scale(label: str, cells: Sequence[Cell]) -> str:
    """A scaled radius has no guarantee, so no label hides it."""
    scales = dict.fromkeys(cell.parameters.get("learner.radius_scale", 1) for cell in cells)
    shown = ", ".join(f"{scale:g}" if isinstance(scale, float) else str(scale) for scale in scales)
    return label if list(scales) in ([], [1]) else f"{label} (radius_scale = {shown})"


def seed_count(counts: Collection[int]) -> str:
    fewest, most = min(counts), max(counts)
    text = "1 seed" if most == 1 else f"{most:,} seeds"
    return f"{fewest:,} to {text}" if fewest < most else text


def trouble(cells: Iterable[Cell], *, at: Iterable[int | None] = (None,)) -> list[str]:
    """How many seeds met each kind, and how many dominate a mean at any of the checkpoints `at`."""
    totals: collections.Counter[str] = collections.Counter()
    for cell in cells:
        found = counts(cell)
        totals.update(found.named_trouble)
        # A set may miss θ* as often as it promises to.
        allowed = cell.parameters.get("learner.failure_probability")
        if found.uncovered > found.seeds * (allowed if isinstance(allowed, float) else 0.01):
            totals["uncovered_at_checkpoints" if cell._record.by_steps else "uncovered"] += found.uncovered
        totals["dominating"] += max((dominating(cell, episode) for episode in at), default=0)
    return worded(totals)


def worded(trouble: Mapping[str, int]) -> list[str]:
    return [f"{count:,} {_TROUBLE.get(name, name)}" for name, count in trouble.items() if count]


def method(cells: Sequence[Cell], *, math: bool = True) -> list[str]:
    """Sentences on what the learners were told, and on how cells and seeds were chosen.

    With `math`, they name a learner as a typeset table does.
    """
    sentences = []
    for cell in cells:
        name = label_of(cell._record.learner, whole=False) if math else cell.learner
        if "learner.value_bound" in cell.derived:
            sentences.append(f"{name} was told the true B*.")
        if cell._record.learner.name in ("o_reps", "object:OReps"):
            sentences.append(f"{name} was told the kernel.")
        if {"learner.ssp", "learner.problem"} & {*cell.derived}:
            sentences.append(f"{name} was made from the true problem.")
    sentences += selection(cells, math=math)
    if any(not cell._selection and 0 < cell._choosing < cell.count for cell in cells):
        sentences.append("The seeds that chose among the cells are included, which flatters a best one.")
    if any(cell._record.looks > 1 for cell in cells):
        sentences.append(
            "Seeds were added until a goal for precision or a cap, and intervals are widened for that."
        )
    if any(cell.count < cell.requested for cell in cells):
        sentences.append("The study is partial.")
    return list(dict.fromkeys(sentences))


def selection(cells: Sequence[Cell], *, math: bool) -> list[str]:
    """How the cells were chosen, the values that their labels leave out, and those at an end of a range."""
    chosen = {cell: cell._selection for cell in cells if cell._selection}
    sentences = [*dict.fromkeys(each.how for each in chosen.values())]
    several = len({(cell.problem_label, cell.episodes) for cell in cells}) > 1
    said = {cell: "; ".join([*each.unshown, *each.ends]) for cell, each in chosen.items()}
    cells_of = collections.Counter(cell.learner for cell in chosen)
    saying = collections.Counter((cell.learner, text) for cell, text in said.items())
    for cell in filter(said.get, chosen):
        name = label_of(cell._record.learner, whole=False) if math else cell.learner
        alike = saying[cell.learner, said[cell]] == cells_of[cell.learner] > 1
        where = "every problem" if alike else f"{cell.problem_label}, {power(cell.episodes)} episodes"
        sentences.append(f"{name} on {where}: {said[cell]}." if several else f"{name}: {said[cell]}.")
    return list(dict.fromkeys(sentences))
