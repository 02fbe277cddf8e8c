"""Problems from the models of the Storm model checker, which reads PRISM, JANI and DRN files."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from levis_jax._host.files import PathLike
from levis_jax.limits import memory_limit, require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.discounted import ENTRY_BYTES
from levis_jax.problems.constructors.transitions import Listing, from_listing
from levis_jax.problems.names import Names
from levis_jax.problems.readers.explicit import chosen_cost, from_explicit, named_actions, without_repeats
from levis_jax.problems.readers.expressions import mended_jani, mended_prism
from levis_jax.problems.ssp import SSP

FIRST_STATES, MOST_STAGES = 2**12, 200


def from_storm(
    path_or_model: PathLike | Any,
    goal: str | Sequence[str] = "done",
    cost: str | float | None = None,
    *,
    constants: Mapping[str, Any] | str | None = None,
    dead_end_cost: float | None = None,
    actions: str | None = None,
    format: str | None = None,
) -> SSP:
    """A tabular problem from an MDP or a discrete-time Markov chain. All but .tra need the extra `storm`.

    States have Storm's numbers, and are named by their variables' values. The initial states are equally
    likely.

    Args:
        path_or_model: a .jani or .drn file, PRISM's export .tra, any other file in the PRISM language, or a
            sparse model of stormpy.
        goal: a label, or an expression such as "s1=12 & s2=12". Or several.
        cost: the name of a reward model, whose state, action and transition rewards add. Or one number for
            every step. The default is the only reward model.
        constants: values for those that the file leaves open, as {"N": 3} or "N=3,p=0.5".
        dead_end_cost: as in `from_features`.
        actions: with "labels", each action label is one action, which has its name. With "choices", a state's
            actions are its choices in order, and each is named after all the labels that it has anywhere. The
            default is "labels" if a goal is an expression, and otherwise "choices".
        format: "prism", "tra", "jani" or "drn", in place of the file's ending.

    Raises:
        ValueError: another kind of model, an unknown label or reward, an open constant, an update out of
            range, a file that Storm refuses, or as in `from_features`.
        ImportError: stormpy is not installed.
    """
    goals = [goal] if isinstance(goal, str) else list(goal)
    ready = hasattr(path_or_model, "transition_matrix")
    source: Any = path_or_model if ready else Path(path_or_model)
    format = "" if ready else (format or source.suffix).lower().lstrip(".")
    if constants and (ready or format in ("drn", "tra")):
        raise ValueError("constants go with a PRISM or JANI file, and this model is built already")
    with contextlib.nullcontext() if ready else inputs.reading(source):
        if format == "tra":
            return from_explicit(source, goals, cost, actions or "choices", dead_end_cost)
        try:
            import stormpy
        except ImportError as error:
            raise ImportError('This model needs stormpy. In the checkout: pip install ".[storm]"') from error
        with _storm_errors(stormpy):
            model, program = (source, None) if ready else _built(stormpy, source, format, constants, goals)
            _require_kind(model)
            if model.supports_parameters or model.supports_uncertainty:
                raise ValueError(
                    "the model has parameters or intervals for probabilities. Give their values with "
                    "`constants`"
                )
            size, found = model.nr_transitions, _formulas(stormpy, goals, program)
            require_memory(ENTRY_BYTES * size, f"A model of {size:,} transitions")
            final = set().union(*(_goal_states(stormpy, model, each, found.get(each)) for each in goals))
        usual = "choices" if all(map(model.labeling.contains_label, goals)) else "labels"
        listing, choice = _listing(model, actions or usual)
        paid = chosen_cost(cost, model.reward_models, lambda each: _rewards(model, each, listing, choice))
        return from_listing(listing, paid, set(model.initial_states), final, dead_end_cost)


def _goal_states(stormpy: Any, model: Any, goal: str, formula: Any) -> set[int]:
    if model.labeling.contains_label(goal):
        return set(model.labeling.get_states(goal))
    if formula is None or re.search(r"\[|^\s*[FGX]\s", goal):
        variables = model.state_valuations.get_all_variables() if model.has_state_valuations() else ()
        raise ValueError(
            f"goal is {goal!r}, which is not a label of the model, nor a condition on its variables such as "
            f'"x=2 & y<3". The labels are: {", ".join(sorted(model.labeling.get_labels()))}. The variables '
            f"are: {', '.join(sorted(each.name for each in variables)) or 'not in the file'}"
        )
    holds = stormpy.model_checking(model, formula, only_initial_states=False)
    if not (states := set(holds.get_truth_values_vector())):
        raise ValueError(f"goal is {goal!r}, which holds in no state that can be reached")
    return states


def _listing(model: Any, actions: str) -> tuple[Listing, np.ndarray]:
    """With the choice[E] of each entry."""
    matrix = model.transition_matrix
    choice, successor, probability = _entries(matrix)
    first = np.array([matrix.get_row_group_start(state) for state in range(model.nr_states)])
    state = np.searchsorted(first, np.arange(matrix.nr_rows), side="right") - 1
    labels = model.choice_labeling.get_labels() if model.has_choice_labeling() else ()
    named = {name: list(model.choice_labeling.get_choices(name)) for name in labels}
    action, names = named_actions(state, np.arange(matrix.nr_rows) - first[state], named, actions)
    both = Names(_state_names(model), names)
    return Listing.checked(state[choice], action[choice], successor, probability, both), choice


def _state_names(model: Any) -> np.ndarray | None:
    if not model.has_state_valuations():
        return None
    valuations, columns = model.state_valuations, list[Any]()
    for variable in sorted(valuations.get_all_variables(), key=lambda each: each.name):
        if variable.has_rational_type() or variable.name == "_OutOfBoundsBit":  # a reward, or Storm's own
            continue
        values, name = valuations.get_values_states(variable), variable.name
        if variable.has_boolean_type():
            columns.append(map({True: name, False: f"!{name}"}.get, values))
        else:
            columns.append(map({value: f"{name}={value}" for value in set(values)}.get, values))
        require_memory(8 * model.nr_states * len(columns) * (len(name) + 8), "Holding the states' names")
    return without_repeats(list(map(" & ".join, zip(*columns, strict=True)))) if columns else None


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the value of each entry."""
    rows = ((row, x.column, float(x.value)) for row in range(matrix.nr_rows) for x in matrix.get_row(row))
    table = np.fromiter(rows, np.dtype((float, 3)))
    return table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2]


def _rewards(model: Any, rewards: Any, listing: Listing, choice: np.ndarray) -> np.ndarray:
    paid = np.zeros(len(choice))
    if rewards.has_state_rewards:
        paid += np.array(list(map(float, rewards.state_rewards)))[listing.state]
    if rewards.has_state_action_rewards:
        paid += np.array(list(map(float, rewards.state_action_rewards)))[choice]
    if rewards.has_transition_rewards:
        row, column, value = _entries(rewards.transition_rewards)
        shape = model.transition_matrix.nr_rows, model.nr_states
        paid += sp.csr_array((value, (row, column)), shape)[choice, listing.next_state]
    return paid


@contextlib.contextmanager
def _storm_errors(stormpy: Any) -> Iterator[None]:
    """As ValueError, and not on the terminal too."""
    level = stormpy.developer.get_log_level()
    stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
    try:
        yield
    except (RuntimeError, stormpy.exceptions.StormError) as error:
        cause = re.sub(r"^\w+Exception: |(in file |File )?\S*levis-copy\S*", "", str(error))
        said = f"Storm cannot read it: {cause}"
        line = re.search(r"(?:error at|line) (\d+)", said)
        raise ValueError(f"line {line[1]}: {said}" if line else said) from error
    finally:
        stormpy.developer.set_log_level(level)


def _built(stormpy: Any, path: Path, format: str, constants: Any, goals: Sequence[str]) -> tuple[Any, Any]:
    """The model of a PRISM, JANI or DRN file, and its program if it has one."""
    if constants is not None and not isinstance(constants, str):
        constants = ",".join(f"{name}={str(x).lower()}" for name, x in dict(constants).items())
    require_memory(8 * path.stat().st_size, "A file of this size")
    text = path.read_text("utf-8-sig", errors="replace")
    with tempfile.TemporaryDirectory(prefix="levis-copy") as folder:
        copy = Path(folder, "model")
        if format == "drn":
            return _from_drn(stormpy, text, copy), None
        if format == "jani":
            program = stormpy.parse_jani_model_from_string(mended_jani(text))[0]
        else:
            copy.write_text(mended_prism(text), "utf-8")
            program = stormpy.parse_prism_program(str(copy), prism_compatibility=True)
    _require_kind(program)
    program = stormpy.instantiate_constants(program, constants or "")[0]
    if unset := [each.name for each in program.constants if not each.defined]:
        raise ValueError(f"it leaves {', '.join(unset)} open. Pass constants={{{unset[0]!r}: ...}}")
    # Given one formula alone, Storm would stop exploring where it holds.
    options = stormpy.BuilderOptions(
        [*_formulas(stormpy, goals, program).values()] * 2 or None, build_full=True
    )
    options.set_build_choice_origins(False)
    try:
        return _explored(stormpy, program, options.set_exploration_checks(True)), program
    except RuntimeError as error:
        if "do not sum to one" not in str(error):
            raise
    # Probabilities such as 0.3333 are judged later, as in any other format.
    options = options.set_exploration_checks(False).set_add_out_of_bounds_state(True)
    model = _explored(stormpy, program, options)
    if model.labeling.contains_label("out_of_bounds"):
        raise ValueError(
            "an update leaves a variable's range. Storm names it once all probabilities sum to 1"
        )
    return model, program


def _formulas(stormpy: Any, goals: Sequence[str], program: Any) -> dict[str, Any]:
    found = {}
    for goal in goals:
        with contextlib.suppress(RuntimeError, stormpy.exceptions.StormError):  # a label, or reported later
            found[goal] = stormpy.parse_property(mended_prism(goal), program).get_raw_formula()
    return found


def _require_kind(model: Any) -> None:
    if (kind := model.model_type.name.upper()) not in ("MDP", "DTMC"):
        raise ValueError(
            f"the model is a {kind}, and only an MDP or a discrete-time Markov chain (DTMC) is an SSP"
        )


def _from_drn(stormpy: Any, text: str, copy: Path) -> Any:
    require_memory(ENTRY_BYTES * text.count(" : "), f"A model of {text.count(' : '):,} transitions")
    # In its header, an empty line is an empty list, and must stand exactly there.
    head, mark, body = text.partition("@model")
    head = "".join(f"{line.strip()}\n" for line in head.splitlines() if line.strip())
    head = re.sub(r"(@parameters|@reward_models)\n(?=@|$)", r"\1\n\n", head)
    copy.write_text(head + mark + "\n".join(map(str.rstrip, body.splitlines())) + "\n", "utf-8")
    options = stormpy.developer.DirectEncodingParserOptions()
    options.build_choice_labeling = "@nr_choices" in head
    return stormpy.build_model_from_drn(str(copy), options=options)


def _explored(stormpy: Any, program: Any, options: Any) -> Any:
    """Only a part at first. Then as many states as would just pass the limit, if the rest were like it."""
    exploration, states = stormpy.developer.ExplicitModelBuilderOptions[float](), FIRST_STATES
    for _ in range(MOST_STAGES):
        exploration.exploration_state_limit = states
        builder = stormpy.developer.make_explicit_model_builder[float](program, options, None, exploration)
        model = builder.build()
        nbytes = ENTRY_BYTES * model.nr_transitions
        require_memory(nbytes, f"A model of at least {model.nr_transitions:,} transitions")
        if model.nr_states < states:
            break
        states = int(model.nr_states * min(1.2 * memory_limit() / nbytes, 1024))
    return model
