"""A problem and a policy: as a map if its states lie on a grid, and otherwise as a graph."""

from typing import TYPE_CHECKING, Any

import numpy as np

from levis_jax._host.errors import StudyError
from levis_jax.problems import SSP, evaluate, graph, policy_probabilities, solve
from levis_jax.problems.exact.chains import expected_visits
from levis_jax.problems.ssp import require_problem
from levis_jax.study.analysis.cells import Source, as_cell
from levis_jax.study.analysis.markup import literal
from levis_jax.study.analysis.visits import names_of, visits_and_regret
from levis_jax.study.figures.style import figure_style, new_figure, settled
from levis_jax.study.spelling import match

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLORS = ("value", "visits", "regret")
MOST_NODES, MOST_SIDE, MOST_ARROWS = 30, 400, 60  # the last two are cells along a side of a map
MOST_LABELS, FAINTEST = 40, 0.01  # edges whose chances are written, and the least chance that is drawn


@figure_style()
def plot_problem(ssp: SSP, policy: Any = None, color: Any = None, *, runs: Source | None = None) -> "Figure":
    """The states, coloured, and where the policy takes each.

    A problem with `grid_cells` is a map, with an arrow to each cell's likeliest successor. States that share
    a cell, as on a racetrack, give it the sum of their visits or regret, and the least of their values. Any
    other problem is a graph of up to 30 states, without the moves whose chance is under 1%.

    Args:
        ssp: the problem.
        policy: actions[S] or probabilities[S, A]. The default is an optimal one.
        color: "value" (the policy's, and the default), "visits", "regret", or your own numbers[S].
        runs: a result of `simulate` or a cell, with visits, for "visits" and "regret". Without it, they are
            what the policy expects in one episode.

    Raises:
        ValueError: the problem is too large to be readable, or the policy or the colour does not fit it.
    """
    require_problem(ssp)
    size = ssp.model.states if ssp.grid_cells is None else ssp.grid_cells.max() + 1
    if size > (MOST_NODES if ssp.grid_cells is None else MOST_SIDE):
        raise StudyError(
            f"A picture is readable up to {MOST_NODES} states, or for a map {MOST_SIDE} cells a side, and "
            f"this problem has {size:,}. `visit_table` names the pairs that matter. A map needs `grid_cells`."
        )
    weight = policy_probabilities(ssp.model, solve(ssp).policy if policy is None else policy)
    weight[ssp.model.goal] = 0
    chain = graph.policy_chain(graph.pair_matrix(ssp.successor, ssp.probability), weight)
    visits = expected_visits(chain, ssp.start, ssp.model.goal)
    numbers, title, summed = _colours(ssp, weight, visits, color, runs)
    figure = new_figure((7.5, 5.5))
    ax = figure.subplots()
    if ssp.grid_cells is None:
        painted = _graph(ax, ssp, weight, chain.toarray(), numbers)
    else:
        painted = _map(ax, ssp, chain.argmax(axis=1), visits, numbers, summed)
        rows, columns = ssp.grid_cells.max(axis=0) + 1
        figure.set_figheight(np.clip(0.6 + 6.2 * rows / columns, 2, 8))
    figure.colorbar(painted, ax=ax, label=title, shrink=0.85)
    whose = "An optimal policy" if policy is None else "The policy"
    ax.set_title(f"{whose}. ○ start, ★ goal", fontsize="medium")
    ax.set_axis_off()
    return settled(figure)


def _colours(
    ssp: SSP, weight: np.ndarray, visits: np.ndarray, color: Any, runs: Source | None
) -> tuple[np.ndarray, str, bool]:
    """numbers[S], what they are, and whether they add up."""
    if not isinstance(color, str | None):
        if (numbers := np.asarray(color, float)).shape != (ssp.model.states,):
            raise StudyError(
                f"color must be one of {COLORS} or {ssp.model.states} numbers, not {numbers.shape}."
            )
        return numbers, "", True
    if (color := match(color or "value", COLORS, "color")) == "value":
        return evaluate(ssp, weight).value, "Expected cost to the goal", False
    name = "Visits" if color == "visits" else "Gap regret"
    if runs is not None:
        counted, regret = visits_and_regret(ssp, as_cell(runs))
        return (counted if color == "visits" else regret).sum(axis=1), f"{name}, mean of a run", True
    best = solve(ssp)
    gap = (weight * np.where(weight > 0, best.q - best.value[:, None], 0)).sum(axis=1)
    return visits if color == "visits" else np.where(gap > 0, visits, 0) * gap, f"{name} in an episode", True


def _palette(numbers: np.ndarray) -> dict[str, Any]:
    """Infinity is red. The scale is logarithmic if the numbers span many decades."""
    from matplotlib import colormaps, colors

    finite = numbers[np.isfinite(numbers)]
    low, high = finite.min(initial=0), finite.max(initial=0) or 1
    wide = low == 0 and finite.any() and np.quantile(finite[finite > 0], 0.25) < high / 100
    norm = colors.SymLogNorm(high / 1e4, vmin=0, vmax=high) if wide else colors.Normalize(low, high)
    shades = colormaps["YlGnBu"](np.linspace(0, 0.65, 256))  # light enough for black arrows and names
    return {"cmap": colors.ListedColormap(shades).with_extremes(over="#e8796b", bad="0.35"), "norm": norm}


def _map(
    ax: "Axes", ssp: SSP, likeliest: np.ndarray, visits: np.ndarray, numbers: np.ndarray, summed: bool
) -> Any:
    cells, goal = np.asarray(ssp.grid_cells), ssp.model.goal
    placed = np.flatnonzero(cells[:, 0] >= 0)
    image = np.full(cells.max(axis=0) + 1, np.nan)
    image[*cells[placed].T] = 0 if summed else np.inf
    (np.add if summed else np.minimum).at(image, tuple(cells[placed].T), numbers[placed])
    painted = ax.imshow(np.minimum(image, 1e300), interpolation="none", **_palette(image))

    # Each cell's arrow is that of its most visited state. Where cells hold several, only visited ones count.
    ranked = placed[np.argsort(-visits[placed], kind="stable")]
    shown = ranked[np.unique(cells[ranked], axis=0, return_index=True)[1]]
    if len(shown) < len(placed):
        shown = shown[visits[shown] >= FAINTEST]
    shown = shown[~goal[shown] & (cells[likeliest[shown], 0] >= 0)]
    move = cells[likeliest[shown]] - cells[shown]
    move = 0.6 * move / np.maximum(np.linalg.norm(move, axis=1, keepdims=True), 1)
    side = max(image.shape)
    if side <= MOST_ARROWS:
        look: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "pivot": "middle"}
        ax.quiver(*cells[shown].T[::-1], *move.T[::-1], width=min(0.006, 0.12 / side), **look)
    for states, marker in ((ssp.start > 0, "o"), (goal, "*")):
        where = cells[states & (cells[:, 0] >= 0)].T[::-1]
        face, width = "none" if marker == "o" else "black", np.clip(330 / side, 5, 60) / (1 + (marker == "*"))
        ax.plot(*where, marker, ms=width, mfc=face, mec="black", ls="")
    return painted


def _graph(ax: "Axes", ssp: SSP, weight: np.ndarray, chain: np.ndarray, numbers: np.ndarray) -> Any:
    import networkx as nx

    moves = nx.DiGraph()
    moves.add_nodes_from(states := range(ssp.model.states))
    moves.add_edges_from((s, t) for s, t in np.argwhere(chain >= FAINTEST).tolist() if s != t)
    whole = nx.Graph(graph.policy_chain(graph.pair_matrix(ssp.successor, ssp.probability), ssp._acting))
    places = nx.kamada_kawai_layout(whole, weight=None)
    size = np.clip(20_000 / len(states), 700, 3600)
    x, y = np.array([places[s] for s in states]).T
    painted = ax.scatter(x, y, size, np.minimum(numbers, 1e300), **_palette(numbers))
    painted.set(edgecolor="0.3", zorder=2)
    bend: dict[str, Any] = {"ax": ax, "connectionstyle": "arc3,rad=0.12", "node_size": size}
    nx.draw_networkx_edges(moves, places, width=[0.4 + 2 * chain[edge] for edge in moves.edges], **bend)
    if len(moves.edges) <= MOST_LABELS:
        chances = {edge: f"{chain[edge]:.2g}" for edge in moves.edges}
        nx.draw_networkx_edge_labels(moves, places, chances, font_size=7, rotate=False, **bend)
    state_names, action_names = names_of(ssp)
    for state in states:
        mark = "★ " if ssp.model.goal[state] else "○ " if ssp.start[state] else ""
        lines = [f"{mark}{state_names[state]}"]
        if not ssp.model.goal[state]:
            action = weight[state].argmax()
            lines.append(f"do {action_names[action]}" if weight[state, action] == 1 else "at random")
            if chain[state, state] >= FAINTEST:
                lines.append(f"↺ {chain[state, state]:.2g}")
        text = "\n".join(literal(line, width=16) for line in lines)
        ax.text(x[state], y[state], text, ha="center", va="center", size=7)
    ax.set(xlim=(x.min() - 0.25, x.max() + 0.25), ylim=(y.min() - 0.3, y.max() + 0.3))
    return painted
