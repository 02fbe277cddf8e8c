"""Problems from CSV files of transitions."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from levis_jax._host.errors import warn
from levis_jax._host.files import PathLike
from levis_jax._host.scalars import check_choice
from levis_jax.problems import inputs
from levis_jax.problems.constructors.discounted import from_discounted_listing
from levis_jax.problems.constructors.listing import Listing
from levis_jax.problems.constructors.transitions import final_states, from_episodes
from levis_jax.problems.names import Names, cleaned
from levis_jax.problems.printing import TOLERANCE
from levis_jax.problems.readers.numerals import MARKS
from levis_jax.problems.readers.sheets import Sheet, read_sheet
from levis_jax.problems.selections import goal_mask, start_distribution
from levis_jax.problems.ssp import SSP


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

    Args:
        path: the file. Commas, semicolons, tabs or bars separate its cells.
        start: as in `from_features`, or by name. If there is no state 0, the default is the first state.
        goal: likewise. The default is the one state that is never left, or what a `terminated` column says.
        discount: as in `from_discounted`. Without one, rewards must not be positive.
        headers: the names of columns that have unusual ones, under the keys "state", "action", "next_state",
            "probability", "cost", "reward" and "terminated".
        features: the names of d columns that hold φ. The default is any named like phi_0 or feature_1.
        theta: [d]. The default is the shortest that gives the probabilities.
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
    try:
        sheet = read_sheet(Path(path), dict(headers or {}), features, decimal, encoding)
        listing, paid = _listing(sheet, theta), _paid(sheet, cost)
        ends = sheet.columns.get("terminated", np.zeros(len(paid))) == 1
        begins = start_distribution(
            _states("start", _first(start, listing), listing), np.zeros(listing.shape[0], bool)
        )
        if goal is not None:
            final = goal_mask(_states("goal", goal, listing), len(begins))
        elif ends.any():
            final = final_states(listing, ends, begins) if discount is None else np.zeros(len(begins), bool)
        else:
            final = _only_goal(listing, sheet.row, discounted=discount is not None)
        _require_one_spelling(listing, sheet.row, final)
        if discount is not None:
            # Costs stay as they are, if they can.
            least = -np.inf if "reward" in sheet.columns and cost is None else 0.0
            return from_discounted_listing(
                listing, 0.0 - paid, discount, begins, final, ends=ends, least_offset=least
            )
        if (wrong := (paid < 0) & ~final[listing.state]).any():
            what = (
                f"the cost is {paid[wrong][0]:g}"
                if "cost" in sheet.columns
                else f"the reward is {-paid[wrong][0]:+g}"
            )
            raise ValueError(
                f"row {sheet.row[wrong][0]}: {what}, and a step cannot gain. Costs are never shifted, since "
                "that changes the optimal policy of a shortest path problem. For a discounted one, pass "
                "`discount`"
            )
        return from_episodes(listing, paid, ends, begins, final, dead_end_cost=dead_end_cost)
    except ValueError as error:
        error.args = (f"{path}: {error}",)
        raise


def _listing(sheet: Sheet, theta: Any) -> Listing:
    columns = [sheet.columns[role] for role in ("state", "action", "next_state", "probability")]
    if (wrong := (columns[3] < -TOLERANCE) | (columns[3] > 1 + TOLERANCE)).any():
        raise ValueError(
            f"row {sheet.row[wrong][0]}: the probability is {columns[3][wrong][0]:g}, which is not from 0 "
            "to 1. A percentage needs its % sign, or one in the header"
        )
    if sheet.features is not None and theta is None:
        # Rounded, so that the problem's content does not depend on the machine's linear algebra.
        theta = np.linalg.lstsq(sheet.features, columns[3])[0].round(12) + 0.0
    names = Names(sheet.state_names, sheet.action_names)
    listing = Listing.checked(columns[0], columns[1], columns[2], columns[3], names, sheet.features, theta)
    rows = np.where(listing.listed(), sheet.row.max(), 0)
    np.minimum.at(rows, (listing.state, listing.action), sheet.row)
    return listing._replace(names=listing.names._replace(rows=rows))


def _paid(sheet: Sheet, cost: float | None) -> np.ndarray:
    """[E], costs."""
    if cost is not None:
        return np.full(len(sheet.row), inputs.number("cost", cost))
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
    items = (
        np.array(sorted(given, key=str) if isinstance(given, set | frozenset) else given, object)
        .ravel()
        .tolist()
    )
    if listing.names.states is None:
        if not any(isinstance(item, str) for item in items):
            return given
        if wrong := [item for item in items if not cleaned(item).isdecimal()]:
            raise ValueError(f"{what} is {wrong[0]!r}, but the states are numbers")
        return set(map(int, items))
    by_state = len(items) == listing.shape[0] and all(
        isinstance(x, bool | float) or x in (0, 1) for x in items
    )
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


def _require_one_spelling(listing: Listing, row: np.ndarray, final: np.ndarray) -> None:
    """A state that is spelt nearly like another is a slip if it has no rows, and may be if none enter it."""
    names, bare = listing.names.states, ~listing.listed().any(axis=1) & ~final
    lone = np.flatnonzero(bare | (np.bincount(listing.next_state, minlength=len(bare)) == 0))
    if names is None or not lone.size:
        return
    spellings: dict[str, list[str]] = {}
    for name in names.tolist():
        spellings.setdefault(_letters(name), []).append(name)
    for state in sorted(lone, key=lambda each: not bare[each]):
        if len(alike := spellings[_letters(str(names[state]))]) > 1:
            at = row[np.argmax((listing.next_state == state) | (listing.state == state))]
            both = f"row {at}: the states {alike[0]!r} and {alike[1]!r} differ only in case, spacing or dots"
            if bare[state]:
                raise ValueError(f"{both}, and {listing.names.state(state)} has no rows. Spell them alike")
            warn(f"In {both}, and no row enters {listing.names.state(state)}. They are read as two states.")
            return


def _letters(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
