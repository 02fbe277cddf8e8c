"""What is known of each drawn curve, for its legend or for a caption."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from levis_jax._host.errors import StudyError
from levis_jax.study.analysis import notes
from levis_jax.study.analysis.cells import Cell
from levis_jax.study.analysis.markup import literal, written
from levis_jax.study.spelling import match

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

LEGENDS = ("full", "short", "none")
_GAP_REGRET = "Gap regret sums Q*(s, a) − V*(s) over the steps taken, and has the same mean as regret."
_DASHES = {"-": "solid", "--": "dashed", "-.": "dash-dotted", ":": "dotted"}


class Note(NamedTuple):
    label: str
    method: tuple[str, ...] = ()  # whole sentences
    seeds: str = ""  # as in "256 seeds"
    trouble: tuple[str, ...] = ()
    band: str = ""

    @classmethod
    def of(cls, label: str, cells: Sequence[Cell], metric: str = "") -> "Note":
        defined = [_GAP_REGRET] if metric == "gap_regret" else []
        method = (*defined, *notes.comparators(cells, [metric]), *notes.method(cells))
        return cls(label, method, notes.seed_count([x.count for x in cells]), tuple(notes.trouble(cells)))

    def entry(self, legend: str) -> str:
        """A short entry only marks trouble, which the caption then names."""
        if legend != "full":
            return notes.marked(self.label, "†", self.trouble)
        said = ", ".join([f"mean of {self.seeds}", *self.trouble] if self.seeds else self.trouble)
        return ": ".join(filter(None, [self.label, said]))


NOTES: "weakref.WeakKeyDictionary[Artist, Note]" = weakref.WeakKeyDictionary()


def once(ax: "Axes", label: str) -> str:
    """The label of a kind of band or mark, or none if the legend has it already."""
    return "" if label in [each.get_label() for each in ax.collections] else label


def legend_handles(ax: "Axes") -> list[Any]:
    """Curves first, and then the kinds of band."""
    handles = ax.get_legend_handles_labels()[0]
    return sorted(handles, key=lambda handle: handle in ax.collections)


def legend_below(figure: "Figure", handles: list[Any], legend: str) -> None:
    """One legend under the panels, in as many columns as fit. The figure grows by its height."""
    room = 0.97 * figure.bbox.width
    layouts = [(columns, 64) for columns in range(min(len(handles), 6), 0, -1)]
    layouts += [(1, width) for width in (48, 36, 24, 16)]
    for columns, width in layouts:
        texts = [
            literal(NOTES[x].entry(legend), width=width) if x in NOTES else x.get_label() for x in handles
        ]
        box = figure.legend(handles, texts, loc="outside lower center", ncols=columns)
        if box.get_window_extent().width <= room or (columns, width) == layouts[-1]:
            break
        box.remove()
    figure.set_figheight(figure.get_figheight() + box.get_window_extent().height / figure.dpi)


def caption(drawn: "Axes | Figure", *, format: str = "text") -> str:
    """What a full legend says, as sentences: the seeds, the kind of band, and any trouble.

    Where there is no legend at all, it also says which line is which.

    Args:
        drawn: axes that the `plot_` functions drew on, or their figure.
        format: "text", "latex" or "markdown".

    Raises:
        StudyError: an unknown format, or nothing of this package's is drawn there.
    """
    format = match(format, ("text", "latex", "markdown"), "format")
    panels = drawn.axes if isinstance(drawn.axes, list) else [drawn]
    marked = {NOTES[each]: each for ax in panels for each in (*ax.lines, *ax.collections) if each in NOTES}
    if not marked:
        raise StudyError("There is no caption, since no plot_ function has drawn on this.")
    keyed = any(ax.get_legend() or ax.figure.legends for ax in panels)
    counted = [note for note in marked if note.seeds]
    sentences = [f"{NOTES[drawn].label}."] if drawn in NOTES else []
    if not keyed and len(marked) > 1:
        lines = {note: line for note, line in marked.items() if hasattr(line, "get_marker")}
        sentences += [f"{note.label}: {_looks(line)}." for note, line in lines.items()]
    if len({note.seeds for note in counted}) == 1:
        sentences.append(f"Means of {counted[0].seeds}.")
    else:
        sentences += [f"{note.label}: mean of {note.seeds}." for note in counted]
    bands = dict.fromkeys(note.band for note in marked if note.band)
    if len(bands) == 1:
        sentences.append(f"Bands: {next(iter(bands))}.")
    else:
        sentences += [f"{note.label}, band: {note.band}." for note in marked if note.band]
    sentences += [f"{x.label} †: {', '.join(x.trouble)}. None is left out." for x in marked if x.trouble]
    sentences += [sentence for note in marked for sentence in note.method]
    return " ".join(dict.fromkeys(written(sentence, format) for sentence in sentences))


def _looks(line: Any) -> str:
    """A line's dashes, and the plain colour that is nearest to its own."""
    from matplotlib import colors

    named = {name.removeprefix("tab:"): value for name, value in colors.TABLEAU_COLORS.items()}
    named["black"] = "k"
    own = np.array(colors.to_rgb(line.get_color()))
    colour = min(named, key=lambda name: float(np.linalg.norm(own - colors.to_rgb(named[name]))))
    return f"{_DASHES.get(line.get_linestyle(), '')} {colour}".strip()
