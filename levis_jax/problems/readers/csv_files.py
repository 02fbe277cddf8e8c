"""Problems from CSV files of transitions, with warnings of what look like typing slips."""

import difflib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from levis_jax._host.errors import warn
from levis_jax._host.files import PathLike
from levis_jax._host.scalars import check_choice
from levis_jax.limits import require_memory
from levis_jax.problems import graph, inputs
from levis_jax.problems.constructors.discounted import final_states, from_episodes
from levis_jax.problems.constructors.transitions import Listing
from levis_jax.problems.frame import goal_mask, start_distribution
from levis_jax.problems.inputs import TOLERANCE, unprinted
from levis_jax.problems.names import cleaned
from levis_jax.problems.readers.headers import NEEDED
from levis_jax.problems.readers.sheets import FEATURE_BYTES, MARKS, Sheet, read_sheet
from levis_jax.problems.ssp import SSP

NAMED, COMPARED = 6, 10_000  # states in one warning, and names that each is compared with
ALIKE = 0.75  # difflib's ratio, which two swapped letters among four just reach
_START = re.compile(r"(start|init|begin|source).*|\D{0,6}0", re.IGNORECASE)


def from_csv(
    path: PathLike,
    start: Any = 0,
    goal: Any = None,
    discount: float | None = None,
    *,
    headers: Mapping[str, str] | None = None,
    features: Sequence[str] | None = None,
    theta: Any = None,
    cost: float | None = None,
    dead_end_cost: float | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> SSP:
    """A problem from a table of transitions: state, action, next state, probability, and cost or reward.

    States and actions are whole numbers, which they keep, or names, which are numbered as they first appear.
    It warns of states that the start cannot reach, and of a start or a goal that it guessed and is unsure of.

    Args:
        path: the file. Commas, semicolons, tabs or bars separate its cells.
        start: as in `from_features`, or by name. If there is no state 0, the default is the first state.
        goal: likewise. The default is the one state that is never left, or what a `terminated` column says.
        discount: as in `from_discounted`. Without one, or with 1, rewards must not be positive.
        headers: the names of columns that have unusual ones, under the keys "state", "action", "next_state",
            "probability", "cost", "reward", "terminated" and "model".
        features: the names of d columns that hold φ. The default is any named like phi_0 or feature_1.
        theta: [d]. The default is the shortest that gives the probabilities. For a table of several models
            (`idoutcome`), their weights in the mixture, which are equal by default.
        cost: one number for every step, in place of a column.
        dead_end_cost: as in `from_features`.
        decimal: "." or ",". It is needed only if no number in the file shows which.
        encoding: of the text.

    Raises:
        ValueError: with the file, the row and the cause. Also as in `from_features`.
        OSError: the file cannot be read.
    """
    if decimal is not None:
        check_choice("decimal", decimal, MARKS)
    discount = None if discount == 1 else discount
    with inputs.reading(path):
        sheet = read_sheet(Path(path), dict(headers or {}), features, decimal, encoding)
        several = "model" in sheet.columns
        listing = _listing(sheet, None if several and sheet.features is None else theta)
        paid = _paid(sheet, cost)
        ends, first = sheet.columns.get("terminated", np.zeros(len(paid))) == 1, _first(start, listing)
        begins = start_distribution(_states("start", first, listing), np.zeros(listing.shape[0], bool))
        guessed = {"start"} if first is not start and first not in (0, "0") else set()
        if goal is not None:
            final = goal_mask(_states("goal", goal, listing), len(begins))
        elif ends.any():
            final = final_states(listing, ends, begins) if discount is None else np.zeros(len(begins), bool)
        else:
            final = _only_goal(listing, sheet.row, discounted=discount is not None)
            guessed.add("goal" if discount is None else "end")
        _require_one_spelling(listing, sheet.row, final)
        listing = _mixture(listing, sheet, theta, final) if several else listing
        least = -np.inf if "reward" in sheet.columns and cost is None else 0.0  # costs stay, if they can
        ssp = from_episodes(listing, paid, begins, final, discount, dead_end_cost, ends, least_offset=least)
    _warn_of_slips(listing, sheet.row, begins, guessed, final)
    return ssp


def _listing(sheet: Sheet, theta: Any) -> Listing:
    state, action, next_state, chance = (sheet.columns[role] for role in NEEDED)
    if (wrong := (chance < -TOLERANCE) | (chance > 1 + TOLERANCE)).any():
        raise ValueError(
            f"row {sheet.row[wrong][0]}: the probability is {chance[wrong][0]:g}, which is not from 0 to 1. "
            "A percentage needs its % sign, or one in the header"
        )
    if sheet.features is not None and theta is None:
        # Rounded, so that the problem's content does not depend on the machine's linear algebra.
        theta = np.linalg.lstsq(sheet.features, chance)[0].round(12) + 0.0
    listing = Listing.checked(state, action, next_state, chance, sheet.names)
    rows = np.where(listing.listed(), sheet.row.max(), 0)
    np.minimum.at(rows, (listing.state, listing.action), sheet.row)
    return listing._replace(names=sheet.names._replace(rows=rows)).with_features(sheet.features, theta)


def _paid(sheet: Sheet, cost: float | None) -> np.ndarray:
    """[E], costs."""
    if cost is not None:
        given = sheet.columns.get("cost", sheet.columns.get("reward", np.zeros(len(sheet.row))))
        return np.where(np.isinf(given), np.inf, inputs.number("cost", cost))
    if not {"cost", "reward"} & sheet.columns.keys():
        raise ValueError("no header names a cost or a reward. Name its column with `headers`, or pass cost=1")
    return sheet.columns["cost"] if "cost" in sheet.columns else 0.0 - sheet.columns["reward"]


def _first(start: Any, listing: Listing) -> Any:
    """The start, with the first state in place of a state 0 that the table does not have."""
    names, first = listing.names.states, int(listing.state.min())
    if type(start) is not int or start != 0:
        return start
    if names is None:
        return first if listing.next_state.min() > 0 else 0
    return "0" if "0" in names else str(names[0])


def _states(what: str, given: Any, listing: Listing) -> Any:
    """States as the file writes them, whether they are given as text or as numbers."""
    ordered = sorted(given, key=str) if isinstance(given, set | frozenset) else given
    items = np.array(ordered, object).ravel().tolist()
    if listing.names.states is None:
        if not any(isinstance(item, str) for item in items):
            return given
        if wrong := [item for item in items if not cleaned(item).isdecimal()]:
            raise ValueError(f"{what} is {wrong[0]!r}, but the states are numbers")
        return set(map(int, items))
    weights = all(isinstance(x, bool | float) or x in (0, 1) for x in items)
    by_state = weights and len(items) == listing.shape[0]
    return given if by_state or not items else listing.names.numbered(what, [str(item) for item in items])


def _only_goal(listing: Listing, row: np.ndarray, *, discounted: bool) -> np.ndarray:
    """[S] bool: the one state that is entered and has no rows, or without a discount none that leave it."""
    states, moves = listing.shape[0], (listing.next_state != listing.state) & (listing.probability > 0)
    left = np.bincount(listing.state if discounted else listing.state[moves], minlength=states) > 0
    ends = ~left & (np.bincount(listing.next_state[moves], minlength=states) > 0)
    if not ends.any() and not discounted:
        raise ValueError(
            "every state can be left, so none is plainly the goal. Pass `goal`, or `discount` for a task "
            "without end"
        )
    if ends.sum() > 1:
        _require_one_spelling(listing, row, np.zeros(states, bool))
        shown = [
            f"{listing.names.state(x)} (row {row[np.argmax(listing.next_state == x)]})"
            for x in np.flatnonzero(ends)[:6]
        ]
        raise ValueError(
            f"{ends.sum():,} states are never left, such as {', '.join(shown)}. Check their spelling, and "
            "say with `goal` which are goals"
        )
    return ends


def _mixture(listing: Listing, sheet: Sheet, weights: Any, final: np.ndarray) -> Listing:
    """Of the table's models. Rows that give one distribution between them are one model, however marked."""
    model = np.unique(sheet.columns["model"], return_inverse=True)[1]
    count, used = model.max() + 1, ~final[listing.state]
    if np.bincount(listing.pair[used], listing.probability[used]).max(initial=0) < 1.5:
        return listing
    if listing.features is not None:
        raise ValueError("it has both features and several models (`idoutcome`). Keep one or the other")
    require_memory(FEATURE_BYTES * len(model) * count, f"A mixture of {count:,} models")
    pair = np.unique(listing.pair, return_inverse=True)[1]
    group = pair * count + model
    chance = unprinted(listing.probability, group)
    sums = np.bincount(group, chance, (pair.max() + 1) * count).reshape(-1, count)
    if (wrong := (np.abs(sums - 1).max(axis=1) > TOLERANCE)[pair] & used).any():
        at, names = wrong.argmax(), listing.names
        raise ValueError(
            f"row {sheet.row[at]}: `idoutcome` tells {count} models apart, and each needs a distribution for "
            f"state {names.state(listing.state[at])}, action {names.action(listing.action[at])}. "
            f"Their probabilities sum to {inputs.listing(sums[pair[at]], '{:.6g}'.format)}"
        )
    equal = np.full(count, 1 / count)
    theta = equal if weights is None else inputs.distributions("theta", weights, model=count)
    features = np.zeros((len(model), count))
    features[used, model[used]] = chance[used] / sums[pair, model][used]
    return listing._replace(probability=features @ theta, features=features, theta=theta, mixture=True)


def _require_one_spelling(listing: Listing, row: np.ndarray, final: np.ndarray) -> None:
    """A state that has no rows, and is spelt like another but for case, spacing or dots, is a slip."""
    names, bare = listing.names.states, ~listing.listed().any(axis=1) & ~final
    if names is None or not bare.any():
        return
    spellings: dict[str, list[str]] = {}
    for name in names.tolist():
        spellings.setdefault(_letters(name), []).append(name)
    for state in np.flatnonzero(bare):
        if len(alike := spellings[_letters(str(names[state]))]) > 1:
            raise ValueError(
                f"row {row[np.argmax(listing.next_state == state)]}: the states {alike[0]!r} and "
                f"{alike[1]!r} differ only in case, spacing or dots, and {listing.names.state(state)} has no "
                "rows. Spell them alike"
            )


def _warn_of_slips(
    listing: Listing, row: np.ndarray, start: np.ndarray, guessed: set[str], final: np.ndarray
) -> None:
    """Of signs of a typing slip, given start[S] and the goals final[S]. The text is never corrected.

    `guessed` has "start", "goal" and "end" of a discounted task.
    """
    names, states, first = listing.names, len(start), int(start.argmax())
    moves = listing.state != listing.next_state
    reversed_moves = listing.next_state[moves], listing.state[moves]
    back = sp.csr_array((np.ones(moves.sum()), reversed_moves), (states, states))
    entered = np.diff(back.indptr) > 0
    lost = np.flatnonzero(listing.listed().any(axis=1) & ~final & ~graph.reaches(back, start > 0))

    def shown(state: int) -> str:
        at = row[np.argmax((listing.state == state) | (listing.next_state == state))]
        like = _lookalike(names.states, state)
        return f"{names.state(state)} (row {at}{f', and nearly {like!r}' if like else ''})"

    said = []
    if lost.size:
        some = ", ".join(map(shown, lost[np.argsort(entered[lost], kind="stable")][:NAMED]))
        more = f" and {len(lost) - NAMED:,} more" if len(lost) > NAMED else ""
        said.append(f"The start cannot reach {some}{more}. Check for a slip, a ditto mark or a comment.")
    if "start" in guessed:
        plain = not entered[first] or names.states is None or _START.fullmatch(str(names.states[first]))
        if lost.size or not plain or _lookalike(names.states, first):
            said.append(f"The start is taken to be {shown(first)}. Say which it is with `start`.")
    elif not entered[first] and _lookalike(names.states, first, cutoff=1):
        said.append(f"No row enters the start {shown(first)}. They are read as two states.")
    for state in np.flatnonzero(final)[:1]:
        if "end" in guessed or ("goal" in guessed and _lookalike(names.states, state)):
            said.append(
                f"{shown(state)} is never left, so it is taken to be a goal. If so, pass it as `goal`."
            )
    if said:
        warn(" ".join(said))


def _lookalike(names: np.ndarray | None, state: int, cutoff: float = ALIKE) -> str | None:
    """Another name that a slip could have turned into this one. Names that count, as s1 and s2, are not."""
    if names is None:
        return None
    own, others = _letters(str(names[state])), {}
    stem = re.sub(r"\d+", "", own)
    for number, name in enumerate(names[:COMPARED].tolist()):
        if number != state and ((letters := _letters(name)) == own or re.sub(r"\d+", "", letters) != stem):
            others[letters] = name
    return next((others[close] for close in difflib.get_close_matches(own, others, 1, cutoff)), None)


def _letters(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".").lstrip("#")
