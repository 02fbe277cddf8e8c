"""How the package's own figures look, wherever the user's rcParams leave that open."""

import contextlib
import functools
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from levis_jax._host.files import PathLike, atomic
from levis_jax.study.spelling import match

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SIZES = {"one-column": (3.25, 2.2), "two-column": (6.75, 2.2)}  # inches, without a legend below
MARKERS = ("o", "s", "^", "v", "D", "x", "P", "*", "<")
# Okabe and Ito's palette for colour-blind readers, without its yellow. Dashes differ too, for grey print.
_CYCLES: dict[str, tuple[Any, ...]] = {
    "color": ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
    "linestyle": ("-", "--", "-.", ":"),
    "marker": MARKERS,
    "markevery": tuple((0.06 + 0.04 * place, 0.25) for place in range(5)),
}
_ALWAYS = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.2,
    "legend.frameon": False,
    "legend.fontsize": "small",
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
}
_IN_PRINT = {
    "font.size": 8,
    "legend.fontsize": 7,
    "legend.handlelength": 3,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "axes.linewidth": 0.6,
    "axes.formatter.limits": (-3, 4),
    "axes.formatter.use_mathtext": True,
}
_FORMATS = (".png", ".pdf", ".svg", ".eps")


@contextlib.contextmanager
def figure_style(size: str | None = None) -> Iterator[None]:
    """A context in which new figures look like the package's. Any rcParam that you have changed is kept.

    Args:
        size: "one-column" (3.25 inches) or "two-column" (6.75), for print. Curves then differ in their
            dashes and markers too, whatever the colours.

    Raises:
        StudyError: an unknown size.
    """
    import matplotlib

    rc: Any = matplotlib.rcParams
    default: Any = matplotlib.rcParamsDefault
    ours: dict[str, Any] = _ALWAYS | (_IN_PRINT if size else {})
    changes: Any = {key: value for key, value in ours.items() if rc[key] == default[key]}
    given = rc["axes.prop_cycle"].by_key() if rc["axes.prop_cycle"] != default["axes.prop_cycle"] else {}
    if size or not given:
        cycles = {key: _CYCLES[key] for key in list(_CYCLES)[: 4 if size else 2]} | given
        repeated = {key: list(itertools.islice(itertools.cycle(x), 28)) for key, x in cycles.items()}
        changes["axes.prop_cycle"] = matplotlib.rcsetup.cycler(**repeated)
    if size:
        changes["figure.figsize"] = SIZES[match(size, SIZES, "size")]
    # Many venues refuse Type 3 fonts.
    with matplotlib.rc_context(changes | {"pdf.fonttype": 42, "ps.fonttype": 42}):
        yield


def look(index: int) -> dict[str, Any]:
    """The colour and the dashes of curve number `index`."""
    import matplotlib

    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key()
    found = {key: cycle[key][index % len(cycle[key])] for key in ("color", "linestyle") if key in cycle}
    return {"color": "black"} | found


def new_figure(inches: tuple[float, float] | None) -> "Figure":
    """One that a notebook can show without pyplot."""
    from matplotlib.figure import Figure

    figure: Any = Figure(figsize=inches, layout="constrained")
    figure._repr_png_ = functools.partial(_png, figure)
    return figure


def _png(figure: "Figure") -> bytes:
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()


def settled(figure: "Figure") -> "Figure":
    """With its ticks made, which Matplotlib otherwise leaves until the style may have ended."""
    figure.draw_without_rendering()
    return figure


def axes(ax: "Axes | None") -> "Axes":
    """The caller's, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        with figure_style():
            figure, ax = pyplot.subplots()
            settled(figure)
    return ax


def save_figure(figure: "Figure", stem: PathLike) -> list[Path]:
    """Write a figure whole or not at all, with no Type 3 fonts, and return the paths.

    Args:
        figure: any of Matplotlib's.
        stem: a path that ends in .pdf, .png, .svg or .eps is written as it is. Any other gets .png and .pdf.

    Raises:
        StudyError: the file cannot be written.
    """
    named = Path(stem).suffix.lower() in _FORMATS
    paths = [Path(stem)] if named else [Path(f"{stem}.png"), Path(f"{stem}.pdf")]
    with figure_style():
        for path in paths:
            kind = path.suffix[1:].lower()
            with atomic(path) as file:
                figure.savefig(file, format=kind, metadata={"CreationDate": None} if kind == "pdf" else None)
    return paths
