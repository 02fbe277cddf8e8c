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
from levis_jax._host.scalars import check_choice
from levis_jax.limits import memory_limit, require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.discounted import ENTRY_BYTES
from levis_jax.problems.constructors.transitions import Listing, from_listing
from levis_jax.problems.names import Names
from levis_jax.problems.readers.lines import bad_line, reading
from levis_jax.problems.ssp import SSP

UNLABELLED = "[]"
FIRST_STATES, MOST_STAGES = 2**12, 200


def from_storm(
    path_or_model: PathLike | Any,
    goal: str | Sequence[str] = "done",
    cost: str | float | None = None,
    *,
    constants: Mapping[str, Any] | str | None = None,
    dead_end_cost: float | None = None,
    actions: str | None = None,
) -> SSP:
    """A tabular problem from an MDP or a discrete-time Markov chain. It needs the extra `storm`.

    States have Storm's numbers, and are named by their variables' values. The initial states are equally
    likely.

    Args:
        path_or_model: a .jani or .drn file, any other in the PRISM language, or a sparse model of stormpy.
        goal: a label, or an expression such as "s1=12 & s2=12". Or several.
        cost: the name of a reward model, whose state, action and transition rewards add. Or one number for
            every step. The default is the only reward model.
        constants: values for those that the file leaves open, as {"N": 3} or "N=3,p=0.5".
        dead_end_cost: as in `from_features`.
        actions: with "labels", each action label is one action, which has its name. With "choices", a state's
            actions are its choices in order, and each is named after all the labels that it has anywhere. The
            default is "labels" if a goal is an expression, and otherwise "choices".

    Raises:
        ValueError: another kind of model, an unknown label or reward, an open constant, an update out of
            range, a file that Storm refuses, or as in `from_features`.
        ImportError: stormpy is not installed.
    """
    try:
        import stormpy
    except ImportError as error:
        raise ImportError(
            'Reading this model needs stormpy. In the checkout: pip install ".[storm]"'
        ) from error

    if actions is not None:
        check_choice("actions", actions, ("labels", "choices"))
    source: Any = path_or_model
    goals, ready = [goal] if isinstance(goal, str) else list(goal), hasattr(source, "transition_matrix")
    if ready and constants:
        raise ValueError("constants go with a file, and this model is built already")
    with contextlib.nullcontext() if ready else reading(source):
        with _storm_errors(stormpy):
            if ready:
                model, found = source, _formulas(stormpy, goals, None)
            else:
                model, found = _built(stormpy, Path(source), constants, goals)
            _require_kind(model)
            if model.supports_parameters or model.supports_uncertainty:
                raise ValueError(
                    "the model has parameters or intervals for probabilities. Give their values with "
                    "`constants`"
                )
            size = model.nr_transitions
            require_memory(ENTRY_BYTES * size, f"A model of {size:,} transitions")
            final = set().union(*(_goal_states(stormpy, model, each, found.get(each)) for each in goals))
        by_label = actions == "labels" if actions else not all(map(model.labeling.contains_label, goals))
        listing, choice = _listing(model, by_label=by_label)
        paid = _paid(model, cost, listing, choice)
        return from_listing(listing, paid, set(model.initial_states), final, dead_end_cost=dead_end_cost)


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


def _listing(model: Any, *, by_label: bool) -> tuple[Listing, np.ndarray]:
    """With the choice[E] of each entry."""
    matrix = model.transition_matrix
    choice, successor, probability = _entries(matrix)
    first = np.array([matrix.get_row_group_start(state) for state in range(model.nr_states)])
    state = np.searchsorted(first, np.arange(matrix.nr_rows), side="right") - 1
    action, names = _actions(model, state, np.arange(matrix.nr_rows) - first[state], by_label=by_label)
    both = Names(_state_names(model), names)
    return Listing.checked(state[choice], action[choice], successor, probability, both), choice


def _actions(model: Any, state: np.ndarray, order: np.ndarray, *, by_label: bool) -> tuple[np.ndarray, Any]:
    """The action[C] of each choice, and the actions' names[A] or None."""
    labels = sorted(model.choice_labeling.get_labels()) if model.has_choice_labeling() else []
    if not (labels := [label for label in labels if not label.isdecimal() and label != "__NOLABEL__"]):
        return order, None
    label = np.full(len(state), len(labels))
    for number, name in enumerate(labels):
        label[list(model.choice_labeling.get_choices(name))] = number
    labels.append(UNLABELLED)
    if by_label:  # a label's second choice in one state is another action
        ranked = np.argsort(key := state * len(labels) + label, kind="stable")
        repeat = np.empty_like(label)
        repeat[ranked] = np.arange(len(key)) - np.searchsorted(key[ranked], key[ranked])
        _, firsts, kind = np.unique(repeat * len(labels) + label, return_index=True, return_inverse=True)
        order = np.argsort(np.argsort(firsts))[kind]
    columns: dict[int, list[str]] = {}
    for key in np.unique(order * len(labels) + label).tolist():
        columns.setdefault(key // len(labels), []).append(labels[key % len(labels)])
    return order, _distinct(["|".join(each) for each in columns.values()])


def _state_names(model: Any) -> np.ndarray | None:
    if not model.has_state_valuations():
        return None
    valuations, columns = model.state_valuations, list[Any]()
    for variable in sorted(valuations.get_all_variables(), key=lambda each: each.name):
        if variable.has_rational_type():  # in JANI, a reward
            continue
        values, name = valuations.get_values_states(variable), variable.name
        if variable.has_boolean_type():
            columns.append(map({True: name, False: f"!{name}"}.get, values))
        else:
            columns.append(map({value: f"{name}={value}" for value in set(values)}.get, values))
        require_memory(8 * model.nr_states * len(columns) * (len(name) + 8), "Holding the states' names")
    return _distinct(list(map(" & ".join, zip(*columns, strict=True)))) if columns else None


def _distinct(names: list[str]) -> np.ndarray:
    """A repeated name gets #2, #3 and so on."""
    seen: dict[str, int] = {}
    for place, name in enumerate(names):
        seen[name] = seen.get(name, 0) + 1
        names[place] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return np.array(names)


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the value of each entry."""
    rows = ((row, x.column, float(x.value)) for row in range(matrix.nr_rows) for x in matrix.get_row(row))
    table = np.fromiter(rows, np.dtype((float, 3)))
    return table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), table[:, 2]


def _paid(model: Any, cost: str | float | None, listing: Listing, choice: np.ndarray) -> np.ndarray:
    """[E]."""
    names = list(model.reward_models)
    if cost is not None and not isinstance(cost, str):
        return np.full(len(choice), inputs.number("cost", cost))
    if (name := names[0] if cost is None and len(names) == 1 else cost) not in names:
        raise ValueError(
            f"cost is {cost!r}. It must be a number for every step, or one of the model's rewards: "
            f"{', '.join(map(repr, names)) or 'it has none'}"
        )
    rewards, paid = model.reward_models[name], np.zeros(len(choice))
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
        raise (bad_line(line[1], said) if line else ValueError(said)) from error
    finally:
        stormpy.developer.set_log_level(level)


def _built(
    stormpy: Any, path: Path, constants: Mapping[str, Any] | str | None, goals: Sequence[str]
) -> tuple[Any, dict[str, Any]]:
    """The model of a PRISM, JANI or DRN file, and the formula of each goal that is one."""
    if constants is not None and not isinstance(constants, str):
        constants = ",".join(f"{name}={str(x).lower()}" for name, x in dict(constants).items())
    require_memory(8 * path.stat().st_size, "A file of this size")
    text, ending = path.read_text("utf-8-sig", errors="replace"), path.suffix.lower()
    with tempfile.TemporaryDirectory(prefix="levis-copy") as folder:  # Storm takes no byte-order mark
        copy = Path(folder, "model")
        if ending == ".drn":
            if constants:
                raise ValueError("a DRN file has no constants")
            return _from_drn(stormpy, text, copy), _formulas(stormpy, goals, None)
        copy.write_text(text, "utf-8")
        if ending == ".jani":
            program = stormpy.parse_jani_model(str(copy))[0]
        else:
            program = stormpy.parse_prism_program(str(copy), prism_compatibility=True)
    _require_kind(program)
    program = stormpy.instantiate_constants(program, constants or "")[0]
    if unset := [each.name for each in program.constants if not each.defined]:
        raise ValueError(f"it leaves {', '.join(unset)} open. Pass constants={{{unset[0]!r}: ...}}")
    found = _formulas(stormpy, goals, program)
    # Given one formula alone, Storm would stop exploring where it holds.
    options = stormpy.BuilderOptions([*found.values()] * 2 or None, build_full=True)
    options.set_build_choice_origins(False)
    try:
        return _explored(stormpy, program, options.set_exploration_checks(True)), found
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
    return model, found


def _formulas(stormpy: Any, goals: Sequence[str], program: Any) -> dict[str, Any]:
    found = {}
    for goal in goals:
        with contextlib.suppress(RuntimeError, stormpy.exceptions.StormError):  # a label, or reported later
            found[goal] = stormpy.parse_property(goal, program).get_raw_formula()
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
