"""What a table or a figure has to say of its cells: their names, their seeds, and any trouble."""

from collections.abc import Iterable, Sequence

from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.comparisons import Source, counts
from levis_jax.study.analysis.markup import Label
from levis_jax.study.storage.manifest import Part

_WORDS = {"regret": "regret", "gap_regret": "gap regret"}


def metric_name(metric: str) -> str:
    return _WORDS.get(metric, metric)


def label_of(part: Part, *, whole: bool = True) -> Label:
    """With `whole`, the values that set its cell apart follow it."""
    rest = part.title.removeprefix(part.label) * whole
    return Label(part.math_label or part.label, part.math_label is not None, rest)


def with_scale(label: Label, cells: Sequence[Cell]) -> Label:
    """A scaled radius has no guarantee, so no label hides it."""
    scales = dict.fromkeys(cell.parameters.get("learner.radius_scale", 1) for cell in cells)
    shown = ", ".join(f"{scale:g}" if isinstance(scale, float) else str(scale) for scale in scales)
    return label if list(scales) in ([], [1]) else label + f" (radius_scale = {shown})"


def seed_count(counts: Iterable[int]) -> str:
    fewest, *_, most = sorted([*counts] * 2)
    return f"{f'{fewest:,} to ' * (fewest < most)}{most:,} seed{'s' * (most != 1)}"


def trouble(sources: Iterable[Source]) -> list[str]:
    """How many seeds met each kind."""
    totals: dict[str, int] = {}
    for source in sources:
        for name, count in counts(source).named_trouble.items():
            totals[name] = totals.get(name, 0) + count
    return [f"{count:,} {'with an empty set' if name == 'empty' else name}" for name, count in totals.items()]


def method(sources: Iterable[Source]) -> list[str]:
    """Sentences on how the seeds were chosen, where that is not simply by number."""
    cells = [source for source in sources if isinstance(source, Cell)]
    sentences = [cell._tuning for cell in cells if cell._tuning]
    if any(cell._record.looks > 1 for cell in cells):
        sentences.append(
            "Seeds were added until a goal for precision or a cap, and intervals are widened for that."
        )
    if any(cell.count < cell.requested for cell in cells):
        sentences.append("The study is partial.")
    return list(dict.fromkeys(sentences))
