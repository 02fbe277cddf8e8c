"""The lower bound, beside regret curves."""

from typing import TYPE_CHECKING, Any

import numpy as np

from levis_jax.bounds.graves_lai import CAVEAT, LowerBound
from levis_jax.study.analysis.markup import Label, literal
from levis_jax.study.figures.legends import NOTES, Note, legend_handles

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_lower_bound(bound: LowerBound, episodes: int, *, ax: "Axes", **style: Any) -> "Axes":
    """C·ln K up to K = `episodes`. Only its slope against ln K means anything, which `caption` says.

    Args:
        bound: from `lower_bound`.
        episodes: the last K.
        ax: with regret against episodes.
        **style: for `ax.plot`.
    """
    slope = "at least " * (not bound.exact) + f"{bound.constant:,.4g}"
    name, k = f"Slope of the lower bound: {slope} ln K (not a floor)", np.geomspace(2, max(episodes, 2), 200)
    look: dict[str, Any] = {"color": "grey", "linestyle": (0, (5, 3)), "marker": ""}
    (line,) = ax.plot(k, bound.constant * np.log(k), label=literal(name), **look | style)
    NOTES[line] = Note(Label(name), method=(CAVEAT,))
    if ax.get_legend():
        ax.legend(handles=legend_handles(ax))
    return ax
