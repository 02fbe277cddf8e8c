"""The user's names for states and actions, in arguments and in messages."""

import difflib
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from levis_jax.problems import inputs


def cleaned(name: Any) -> str:
    """As a name is stored: without the spaces around it, and in one Unicode form."""
    return unicodedata.normalize("NFC", str(name).strip())


class Names(NamedTuple):
    """Without names, things go by their numbers."""

    states: np.ndarray | None = None  # [S] text
    actions: np.ndarray | None = None  # [A] text
    rows: np.ndarray | None = None  # [S, A], the first row of a file that has each pair, or 0
    unit: str = "row"  # or "line"

    def state(self, number: Any) -> str:
        return str(number) if self.states is None else repr(str(self.states[number]))

    def action(self, number: Any) -> str:
        return str(number) if self.actions is None else repr(str(self.actions[number]))

    def pair(self, state: Any, action: Any) -> str:
        number = 0 if self.rows is None else self.rows[state, action]
        row = f" (from {self.unit} {number})" if number else ""
        return f"state {self.state(state)}, action {self.action(action)}{row}"

    def listing(self, states: np.ndarray) -> str:
        return inputs.listing(states, self.state)

    def with_state(self, name: str) -> "Names":
        """With one more state after the user's."""
        states = None if self.states is None else np.append(self.states, name)
        rows = None if self.rows is None else np.pad(self.rows, ((0, 1), (0, 0)))
        return self._replace(states=states, rows=rows)

    def numbered(self, what: str, given: Any) -> Any:
        """An argument that names states, with numbers in place of the names."""
        items = [*given] if isinstance(given, list | tuple | set | frozenset) else np.ravel(given).tolist()
        if self.states is None or not any(isinstance(item, str) for item in items):
            return given
        places = {name: number for number, name in enumerate(self.states.tolist())}
        for name in map(cleaned, items):
            if name not in places:
                close = difflib.get_close_matches(name, list(places)[:10_000], n=1)
                some = self.listing(np.arange(len(places)))
                guess = f"Did you mean {close[0]!r}?" if close else f"They are {some}"
                raise ValueError(f"{what} is {name!r}, which is not one of the states. {guess}")
        return {places[cleaned(item)] for item in items}


NO_NAMES = Names()


def checked_names(what: str, given: Any) -> np.ndarray | None:
    if given is None:
        return None
    names = np.array([cleaned(name) for name in given] if np.ndim(given) else [], str)
    found, repeats = np.unique(inputs.shaped(what, names, entry=None), return_counts=True)
    if repeats.max() > 1:
        raise ValueError(f"{what} has {str(found[repeats.argmax()])!r} more than once")
    return names
