"""The subcommand that reads a problem's file and describes it."""

from pathlib import Path
from typing import Annotated, Any

import jax
import numpy as np
import typer
from typer import Argument, Option

from levis_jax import problems
from levis_jax.cli.options import repeated
from levis_jax.limits import GIB, memory_limit
from levis_jax.problems.files import READERS, ending_of, load_problem
from levis_jax.simulation.programs.workspace import learners_that_fit, learners_that_suit


def solve(
    file: Annotated[
        Path, Argument(help="NPZ, CSV, PRISM, its .tra, JANI, DRN, Cassandra's .mdp, or a racetrack's map.")
    ],
    format: Annotated[
        str | None, Option(help="Where the ending does not say: csv, prism, tra, jani, drn, mdp or track.")
    ] = None,
    start: Annotated[list[str] | None, repeated("A start state.", "STATE")] = None,
    goal: Annotated[
        list[str] | None, repeated("A goal state, or for Storm a label or an expression.", "STATE")
    ] = None,
    discount: Annotated[float | None, Option(help="Read it as a discounted problem.")] = None,
    cost: Annotated[str | None, Option(help="One cost for every step, or for Storm a reward's name.")] = None,
    dead_end_cost: Annotated[
        float | None, Option(help="The price of a dead end, in place of removing it.")
    ] = None,
    header: Annotated[list[str] | None, repeated("A column's name, as next_state=Then.", "ROLE=NAME")] = None,
    decimal: Annotated[str | None, Option(help="A table's decimal mark, if it is ambiguous.")] = None,
    encoding: Annotated[str | None, Option(help="A table's encoding. The default is UTF-8.")] = None,
    constants: Annotated[str | None, Option(help="For Storm, as in N=3,p=0.5.")] = None,
    axes: Annotated[str | None, Option(help="For discounted arrays: sas or ass.")] = None,
    actions: Annotated[str | None, Option(help="For Storm: number actions by labels or by choices.")] = None,
    slip: Annotated[float | None, Option(help="For a racetrack, the chance that a move goes wrong.")] = None,
) -> None:
    """Print a problem's size, V*, B*, T* and warnings, and which learners suit its size."""
    if wrong := [each for each in header or () if "=" not in each]:
        raise ValueError(f"--header takes ROLE=NAME, such as next_state=Then, and got {wrong[0]!r}.")
    named = READERS.get(ending_of(file, format)) in (problems.from_csv, problems.from_storm)
    options: dict[str, Any] = {
        name: states if named else {_number(each) for each in states}
        for name, states in {"start": start, "goal": goal}.items()
        if states
    }
    options |= {"discount": discount, "cost": cost and _number(cost), "dead_end_cost": dead_end_cost}
    options |= {"headers": header and dict(each.split("=", 1) for each in header), "decimal": decimal}
    options |= {"encoding": encoding, "constants": constants, "axes": axes, "actions": actions, "slip": slip}
    given = {name: value for name, value in options.items() if value is not None}
    ssp = load_problem(file, format=format, **given)
    with jax.enable_x64(True):
        typer.echo("\n".join(_described(ssp)))


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _described(ssp: problems.SSP) -> list[str]:
    model, best, names = ssp.model, problems.solve(ssp), ssp._names
    dead = np.zeros(0, int) if ssp.dead_ends is None else ssp.dead_ends
    aside, priced = dead[model.goal[dead]], dead[~model.goal[dead]]
    transitions = np.count_nonzero(ssp.probability[ssp._acting])
    features = "tabular" if model.tabular else f"d = {model.dimension:,}"
    lines = [
        f"Size: {model.states:,} states, {model.actions:,} actions, {transitions:,} transitions, {features}",
        f"Start: {names.listing(np.flatnonzero(ssp.start))}",
        f"Goal: {names.listing(np.setdiff1d(np.flatnonzero(model.goal), dead))}",
    ]
    if aside.size:
        lines.append(f"Set aside, as dead ends or walls: {names.listing(aside)}")
    if priced.size:
        lines.append(f"Dead ends, with a price: {names.listing(priced)}")
    lines += [f"V*(start) = {best.start_value:.10g}", f"B* = {best.b_star:.10g}", f"T* = {best.t_star:.10g}"]
    if ssp.reward_offset is not None:
        lines.append(
            f"Best return from the start = {ssp.to_return(best.start_value):.10g}, with the discount "
            f"{ssp.discount:g}. A step costs {ssp.reward_offset:g} minus its reward."
        )
    if len(cycle := problems.zero_cost_cycle(ssp)):
        lines.append(
            f"Warning: states {names.listing(cycle)} can loop at no cost, so a learner needs a cost_floor."
        )
    if ssp.misfit:
        lines.append(f"Warning: the features do not fit. The misfit is {ssp.misfit:.3g}.")
    fitting = learners_that_fit(ssp)
    return [
        *lines,
        f"Learners that fit in {memory_limit() / GIB:g} GiB: {', '.join(fitting) or 'none'}",
        f"Learners that are quick at this size: {', '.join(learners_that_suit(ssp, fitting)) or 'none'}",
    ]
