"""One seed's trace as a figure."""

from typing import TYPE_CHECKING, Any

import numpy as np

from levis_jax.problems.names import Names
from levis_jax.simulation import Trace
from levis_jax.study.analysis.markup import literal
from levis_jax.study.figures.curves import use_log_axes
from levis_jax.study.figures.style import figure_style, look, new_figure, settled

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SHOWN = 4  # coordinates or states in a panel
MOST_REPORTS, MOST_NAMES = 8, 12


@figure_style()
def plot_trace(trace: Trace, *, title: str | None = None) -> "Figure":
    """The estimate and its set against θ*, the plan against V*, the actions, the regret, and the `info`.

    Panels that the learner has nothing for are left out. Epochs that failed are shaded red.

    Args:
        trace: from `lj.trace` or `study.trace`.
        title: the default names the seed.
    """
    epochs, steps = trace.epochs, int(trace.runs.steps[0])
    # Epoch i takes the steps from edges[i] up to edges[i + 1], counted from 1.
    edges = np.append(epochs.step, max(steps, epochs.step[-1] + 1)) + 1.0
    needs = {_estimate: epochs.center, _distance: epochs.distance, _values: epochs.value}
    needs[_actions] = epochs.policy
    panels: list[Any] = [*(panel for panel, column in needs.items() if column is not None), _regret]
    names = [name for name, values in epochs.info.items() if values.ndim == 1][:MOST_REPORTS]
    rows = -(-(len(panels) + len(names)) // 2)
    figure = new_figure((11, 0.4 + 3 * rows))
    for place, panel in enumerate([*panels, *names], 1):
        ax = figure.add_subplot(rows, 2, place)
        if isinstance(panel, str):
            _stairs(ax, edges, epochs.info[panel], **look(0))
            ax.set_title(literal(f"Reported: {panel}"))
        else:
            panel(ax, trace, edges)
        ax.set(xscale="log", xlim=(1, edges[-1]), xlabel="Step")
        ax.title.set_fontsize("medium")
        if ax.get_legend_handles_labels()[0]:
            ax.legend(ncols=2, frameon=True)
    figure.suptitle(literal(title or f"Seed {trace.runs.seeds[0]}", width=110))
    return settled(figure)


def _stairs(ax: "Axes", edges: np.ndarray, values: np.ndarray, **style: Any) -> None:
    ax.plot(edges, np.append(values, values[-1]), drawstyle="steps-post", **style)


def _in_force(trace: Trace, table: np.ndarray) -> np.ndarray:
    """[E, ...]: θ*, V* or the gaps of the problem that each epoch was planned in."""
    problem = trace.epochs.problem
    return np.broadcast_to(table, (len(trace.epochs), *table.shape)) if problem is None else table[problem]


def _shade(ax: "Axes", edges: np.ndarray, held: np.ndarray | None, label: str) -> None:
    if held is not None and not held.all():
        failed = np.append(~held, ~held[-1])
        style: dict[str, Any] = {"color": "red", "alpha": 0.13, "lw": 0, "label": label}
        ax.fill_between(edges, failed, step="post", transform=ax.get_xaxis_transform(), **style)


def _estimate(ax: "Axes", trace: Trace, edges: np.ndarray) -> None:
    center, width = trace.epochs.center, trace.epochs.half_width
    assert center is not None and width is not None
    error = center if trace.theta is None else center - _in_force(trace, trace.theta)
    strain = np.nan_to_num(np.abs(error) / np.maximum(width, 1e-300)).max(axis=0)
    for index, i in enumerate(np.sort(np.argsort(-strain, kind="stable")[:SHOWN])):
        _stairs(ax, edges, error[:, i], label=f"θ[{i}]", **look(index))
        low, high = (np.append(x, x[-1]) for x in (error[:, i] - width[:, i], error[:, i] + width[:, i]))
        ax.fill_between(edges, low, high, step="post", color=look(index)["color"], alpha=0.12, lw=0)
    size = np.nan_to_num(np.abs(error[-1]) + width[-1], posinf=0).max()
    linear = 10 ** np.ceil(np.log10(size or 1))
    if np.any(np.abs(error) + width > 10 * linear):
        ax.set_yscale("symlog", linthresh=linear)
    some = f", in the {SHOWN} most strained of {len(strain):,} coordinates" if len(strain) > SHOWN else ""
    ax.set(title=f"Estimate and set{some}", ylabel="Estimate" if trace.theta is None else "Estimate − θ*")
    if trace.theta is not None:
        ax.axhline(0, color="black", linewidth=0.8, label="θ*")


def _distance(ax: "Axes", trace: Trace, edges: np.ndarray) -> None:
    epochs = trace.epochs
    assert epochs.radius is not None and epochs.distance is not None
    _stairs(ax, edges, epochs.radius, label="Radius", **look(0))
    _stairs(ax, edges, epochs.distance, label="Distance to θ*", **look(1))
    _shade(ax, edges, epochs.covered, "Not covered")
    ax.set(title="Coverage", ylabel="In the precision's norm", ylim=(0, None))


def _values(ax: "Axes", trace: Trace, edges: np.ndarray) -> None:
    value, ceiling = trace.epochs.value, _in_force(trace, trace.optimal_value)
    assert value is not None
    best, excess = ceiling.max(axis=0), np.nan_to_num(value - ceiling)[1:].max(axis=0, initial=0)
    states = [state for state in np.lexsort((-best, -excess)) if best[state] or excess[state]][:SHOWN]
    for index, state in enumerate(states):
        colour = look(index)["color"]
        _stairs(ax, edges, value[:, state], label=literal(f"State {_state(trace, state)}"), color=colour)
        _stairs(ax, edges, ceiling[:, state], color=colour, linewidth=0.8, linestyle="--")
    _shade(ax, edges, trace.epochs.optimistic, "Not optimistic")
    ax.set(title="Planned value, against V* (dashed)", ylabel="V")


def _actions(ax: "Axes", trace: Trace, edges: np.ndarray) -> None:
    policy, counts, (states, actions) = trace.epochs.policy, trace.counts, trace.gap.shape[-2:]
    if counts is None:
        blame = np.where(np.isfinite(trace.gap), trace.gap, 0).sum(axis=-1).reshape(-1, states).sum(axis=0)
    else:
        blame = np.bincount(counts.state, counts.count * (_gaps(trace, counts) + 1e-12), states)
    state = int(blame.argmax())
    share = policy[:, state] if policy.ndim == 3 else policy[:, state, None] == np.arange(actions)
    ax.pcolormesh(
        edges, np.arange(actions + 1) - 0.5, share.T * 1.0, cmap="Blues", vmin=0, vmax=1, rasterized=True
    )
    best = _in_force(trace, trace.gap[..., state, :] <= 1e-9 * trace.optimal_value[..., state, None])
    # The ends of each stretch in which an action is optimal.
    action, ends = np.nonzero(np.diff(best.T, prepend=False, append=False))
    style: dict[str, Any] = {"color": look(1)["color"], "linestyle": "--", "linewidth": 1, "label": "Optimal"}
    ax.hlines(action[::2], edges[ends[::2]], edges[ends[1::2]], **style)
    ax.locator_params(axis="y", integer=True)
    ax.set(title=literal(f"Policy in state {_state(trace, state)}, where most regret arose"), ylabel="Action")
    if trace.action_names is not None and actions <= MOST_NAMES:
        ax.set_yticks(range(actions), [literal(name, width=20) for name in trace.action_names])


def _gaps(trace: Trace, rows: Any) -> np.ndarray:
    """Of each row of `Transitions`."""
    return trace.gap[*(() if rows.problem is None else [rows.problem]), rows.state, rows.action]


def _state(trace: Trace, state: int) -> str:
    return Names(trace.state_names).state(state)


def _regret(ax: "Axes", trace: Trace, edges: np.ndarray) -> None:
    if trace.transitions is not None and len(trace.transitions) == trace.runs.steps[0] > 0:
        total = np.cumsum(_gaps(trace, trace.transitions))
        steps = np.unique(np.geomspace(1, len(total), 1000).round().astype(int))
        ax.plot(steps, total[steps - 1], **look(0))
    else:
        total = np.append(trace.epochs.gap_regret, trace.runs.gap_regret[0, -1])
        ax.plot(edges, total, marker=".", **look(0))
    use_log_axes(ax)
    ax.set(title="Regret", ylabel="Gap regret", ylim=(0 if ax.get_yscale() == "symlog" else None, None))
