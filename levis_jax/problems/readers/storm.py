"""Problems from the models of the Storm model checker, which reads PRISM, JANI and DRN files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from levis_jax._host.files import PathLike
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.discounted import ENTRY_BYTES
from levis_jax.problems.constructors.listing import Listing
from levis_jax.problems.constructors.transitions import from_listing
from levis_jax.problems.ssp import SSP

SUFFIXES = (".prism", ".pm", ".nm", ".sm", ".ma", ".jani", ".drn")


def from_storm(
    path_or_model: PathLike | Any,
    goal: str | Sequence[str] = "done",
    cost: str | float | None = None,
    *,
    constants: Mapping[str, Any] | str | None = None,
    dead_end_cost: float | None = None,
) -> SSP:
    """A tabular problem from an MDP or a discrete-time Markov chain. It needs the extra `storm`.

    States have Storm's numbers, and a state's actions are its choices in order. The initial states are
    equally likely.

    Args:
        path_or_model: a .jani or .drn file, any other in the PRISM language, or a sparse model of stormpy.
        goal: a label, or several.
        cost: the name of a reward model, whose state, action and transition rewards add. Or one number for
            every step. The default is the only reward model.
        constants: values for those that the file leaves open, as {"N": 3} or "N=3,p=0.5".
        dead_end_cost: as in `from_features`.

    Raises:
        ValueError: another kind of model, an unknown label or reward, an open constant, a file that Storm
            refuses, or as in `from_features`.
        ImportError: stormpy is not installed.
    """
    try:
        import stormpy
    except ImportError as error:
        raise ImportError(
            'Reading this model needs stormpy. In the checkout: pip install ".[storm]"'
        ) from error

    model: Any = path_or_model
    if not hasattr(model, "transition_matrix"):
        model = _built(stormpy, Path(path_or_model), constants)
    elif constants:
        raise ValueError("constants go with a file, and this model is built already")
    _require_kind(model)
    if model.supports_parameters or model.supports_uncertainty:
        raise ValueError(
            "the model has parameters or intervals for probabilities. Give their values with `constants`"
        )
    require_memory(ENTRY_BYTES * model.nr_transitions, f"A model of {model.nr_transitions:,} transitions")

    matrix, states = model.transition_matrix, model.nr_states
    choice, successor, probability = _entries(matrix)
    first = np.array([matrix.get_row_group_start(state) for state in range(states)])
    state = np.searchsorted(first, choice, side="right") - 1
    listing = Listing.checked(state, choice - first[state], successor, probability)
    labels, goals = sorted(model.labeling.get_labels()), set()
    for label in [goal] if isinstance(goal, str) else goal:
        if label not in labels:
            raise ValueError(
                f"goal is {label!r}, which is not a label of the model. They are: {', '.join(labels)}"
            )
        goals |= set(model.labeling.get_states(label))
    paid = _paid(model, cost, listing, choice)
    return from_listing(listing, paid, set(model.initial_states), goals, dead_end_cost=dead_end_cost)


def _built(stormpy: Any, path: Path, constants: Mapping[str, Any] | str | None) -> Any:
    path.open("rb").close()  # for Python's own message
    if constants is not None and not isinstance(constants, str):
        constants = ",".join(f"{name}={str(x).lower()}" for name, x in dict(constants).items())
    try:
        if path.suffix.lower() == ".drn":
            if constants:
                raise ValueError("a DRN file has no constants")
            return stormpy.build_model_from_drn(str(path))
        if path.suffix.lower() == ".jani":
            program = stormpy.parse_jani_model(str(path))[0]
        else:
            program = stormpy.parse_prism_program(str(path), prism_compatibility=True)
        _require_kind(program)
        program = stormpy.instantiate_constants(program, constants or "")[0]
        if unset := [each.name for each in program.constants if not each.defined]:
            raise ValueError(f"{path} leaves {', '.join(unset)} open. Pass constants={{{unset[0]!r}: ...}}")
        return stormpy.build_model(program)
    except (RuntimeError, stormpy.exceptions.StormError) as error:
        raise ValueError(f"Storm cannot read {path}: {error}") from error


def _require_kind(model: Any) -> None:
    if (kind := model.model_type.name.upper()) not in ("MDP", "DTMC"):
        raise ValueError(
            f"the model is a {kind}, and only an MDP or a discrete-time Markov chain (DTMC) is an SSP"
        )


def _entries(matrix: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the value of each entry."""
    rows = (
        (row, entry.column, float(entry.value))
        for row in range(matrix.nr_rows)
        for entry in matrix.get_row(row)
    )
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
