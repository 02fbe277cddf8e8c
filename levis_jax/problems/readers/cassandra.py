"""Problems from Cassandra's .mdp files, as ZMDP, pomdp-solve and POMDPs.jl write them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from levis_jax._host.errors import warn
from levis_jax._host.files import PathLike
from levis_jax.limits import require_memory
from levis_jax.problems.constructors.discounted import ENTRY_BYTES, from_episodes, resting_states
from levis_jax.problems.constructors.transitions import Listing
from levis_jax.problems.frame import goal_mask, start_distribution
from levis_jax.problems.inputs import counted, reading, require_pairs, unprinted
from levis_jax.problems.names import Names, cleaned
from levis_jax.problems.ssp import SSP

ALL = -1
SUM_TOLERANCE = 1e-5  # pomdp-solve's
_HEAD = re.compile(r"\s*(discount|values|states|actions|observations|start(?:\s+(?:in|ex)clude)?|[TOR])\s*:")


def from_cassandra(
    path: PathLike,
    start: Any = None,
    goal: Any = None,
    discount: float | None = None,
    *,
    dead_end_cost: float | None = None,
) -> SSP:
    """`start` and `discount` replace the file's. With a discount of 1, states at rest are the goals."""
    with reading(path):
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            said = _Statements(file)
        listing, costs = _listing(said), said.settings["values"].startswith("cost")
        names, states = listing.names, listing.shape[0]
        paid = _earned(said.rewards, listing) * (1 if costs else -1) + 0.0
        discount = float(said.settings["discount"]) if discount is None else discount
        if goal is not None:
            final = goal_mask(names.numbered("goal", goal), states)
        elif not (final := resting_states(listing, paid) & (discount == 1)).any() and discount == 1:
            raise ValueError("the discount is 1, and no state stays where it is at no cost. Pass `goal`")
        if start is None and said.start is None:
            warn(f"{path} has no `start:`, so every state is equally likely. Pass `start` for another.")
        begins = np.ones(states, bool) if said.start is None else said.start
        begins = start_distribution(begins if start is None else names.numbered("start", start), final)
        discount = None if discount == 1 else discount
        least = 0.0 if costs else -np.inf
        return from_episodes(listing, paid, begins, final, discount, dead_end_cost, least_offset=least)


class _Statements:
    """What a file has said so far. A later statement overrides an earlier one, and `*` stands for all."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.settings: dict[str, str] = {}  # discount and values
        self.counts: dict[str, int] = {}  # of states and actions
        self.numbers: dict[str, dict[str, int]] = {"states": {}, "actions": {}}  # by name, if they have any
        self.start: np.ndarray | None = None  # [S]
        self.rows: dict[int, dict[int, float]] = {}  # the chance of each next state, by pair
        self.lines: dict[int, int] = {}  # the last that wrote to each pair
        self.rewards: list[tuple[int, int, int, float]] = []  # action, state, next state, value
        self.written = self.checked = 0
        for self.line, head, body in _statements(lines):
            try:
                self._take(head, body)
            except ValueError as error:
                error.args = (f"line {self.line}: {error}",)
                raise
        self._require("discount", "values", "states", "actions")

    def _take(self, head: str, body: str) -> None:
        if head in ("T", "R"):
            if len(self.counts) < 2:
                self._require("states", "actions")
            *parts, last = body.split(":")
            words = last.split() or [""]
            (self._transition if head == "T" else self._reward)([*map(str.strip, parts), words[0]], words[1:])
            return
        if head in ("observations", "O"):
            raise ValueError("it has observations, so it is a POMDP. Only an MDP can be read")
        if ":" in body or not (words := body.split()):
            raise ValueError(f"`{head}:` needs a value, and the next statement a line of its own")
        if head in self.settings or head in self.counts:
            raise ValueError(f"`{head}:` is given twice")
        if head.startswith("start"):
            self._require("states")
            self.start = self._start(head, words)
        elif head in self.numbers:
            self._declare(head, words)
        elif head == "values" and words not in (["reward"], ["rewards"], ["cost"], ["costs"]):
            raise ValueError(f"values must be reward or cost, not {' '.join(words)!r}")
        elif head == "discount" and not 0 <= _values(words, 1)[0] <= 1:
            raise ValueError(f"the discount is {words[0]}, which is not from 0 to 1")
        else:
            self.settings[head] = words[0]

    def _require(self, *heads: str) -> None:
        if lacking := [head for head in heads if head not in self.settings | self.counts]:
            raise ValueError(f"`{lacking[0]}:` must be given, at the top")

    def _declare(self, what: str, words: list[str]) -> None:
        if len(words) == 1 and words[0].isdecimal():
            self.counts[what] = int(words[0])
        else:
            self.counts[what], self.numbers[what] = len(words), {x: i for i, x in enumerate(words)}
            if len(self.numbers[what]) < len(words):
                raise ValueError(f"two {what} have one name")
        if not self.counts[what]:
            raise ValueError(f"there are no {what}")
        require_pairs(self.counts.get("states", 1), self.counts.get("actions", 1))

    def _number(self, what: str, word: str) -> int:
        if (number := self.numbers[what].get(word)) is not None:
            return number
        if word.isdecimal() and int(word) < self.counts[what]:
            return int(word)
        if word == "*":
            return ALL
        raise ValueError(f"{word[:40]!r} is not one of the {self.counts[what]:,} {what}")

    def _index(self, fields: list[str]) -> list[int]:
        if len(fields) > 3:
            raise ValueError("it has more fields than an action, a state and a next state. Is it a POMDP?")
        return [self._number("states" if place else "actions", word) for place, word in enumerate(fields)]

    def _start(self, head: str, words: list[str]) -> np.ndarray:
        states = self.counts["states"]
        if head == "start" and words == ["uniform"]:
            return np.full(states, 1 / states)
        listed = all(word in self.numbers["states"] for word in words) or (len(words) == 1 < states)
        if head == "start" and not listed:
            return unprinted(np.array(_values(words, states)), allowed=SUM_TOLERANCE)
        chosen = np.isin(np.arange(states), [self._number("states", word) for word in words]) | ("*" in words)
        chosen ^= head.endswith("exclude")
        return chosen / max(chosen.sum(), 1)

    def _transition(self, fields: list[str], words: list[str]) -> None:
        index, states, actions = self._index(fields), self.counts["states"], self.counts["actions"]
        action, state, to = (*index, ALL, ALL)[:3]
        if min(action, state, to) != ALL:  # by far the commonest, in a large file
            self._grow(1)
            self.rows.setdefault(pair := state * actions + action, {})[to] = _values(words, 1)[0]
            self.lines[pair] = self.line
            return
        sources = range(states) if state == ALL else [state]
        choices = range(actions) if action == ALL else [action]
        rows: Iterable[dict[int, float]]
        if words == ["identity"] and len(index) == 1:
            rows = ({source: 1.0} for source in sources)
        elif words != ["uniform"] and len(index) == 1:
            rows = map(_sparse, np.reshape(_values(words, states**2), (states, states)))
        else:
            row = {to: _values(words, 1)[0]} if to != ALL else _sparse(self._row(words, len(index)))
            self._grow(len(row) * len(sources) * len(choices), only_check=True)
            rows = itertools.repeat(row)
        for source, row in zip(sources, rows, strict=False):
            self._grow(len(row) * len(choices))
            for pair in (source * actions + choice for choice in choices):
                if to == ALL:
                    self.rows[pair] = {}
                self.rows.setdefault(pair, {}).update(row)
                self.lines[pair] = self.line

    def _row(self, words: list[str], fields: int) -> np.ndarray:
        """[S'], the same for each state that the statement covers."""
        states = self.counts["states"]
        if fields == 3:
            return np.full(states, _values(words, 1)[0])
        if words == ["uniform"] or (words == ["reset"] and self.start is None):
            return np.full(states, 1 / states)
        return np.array(self.start if words == ["reset"] else _values(words, states))

    def _reward(self, fields: list[str], words: list[str]) -> None:
        index, states = self._index(fields[:3] if fields[3:] == ["*"] else fields), self.counts["states"]
        if len(index) == 3 or (len(index) == 2 and len(words) == 1):
            self._grow(1)
            self.rewards.append((index[0], index[1], (*index, ALL)[2], _values(words, 1)[0]))
            return
        values = np.reshape(_values(words, states ** (3 - len(index))), (-1, states))
        self._grow(int(np.count_nonzero(values)))
        for source, row in zip(index[1:] or range(states), values, strict=True):
            earned = {ALL: 0.0} | _sparse(row)
            self.rewards += [(index[0], source, to, value) for to, value in earned.items()]

    def _grow(self, entries: int, *, only_check: bool = False) -> None:
        if (total := self.written + entries) > self.checked:
            require_memory(ENTRY_BYTES * total, f"A model of over {total:,} entries")
            self.checked = total + total // 64
        self.written = self.written if only_check else total


def _statements(lines: Iterable[str]) -> Iterator[tuple[int, str, str]]:
    """Each one's line, keyword and text. It begins a line, so a state or an action may be called R."""
    first, head, body = 0, "", list[str]()
    for number, line in enumerate(lines, 1):
        line = cleaned(line.partition("#")[0])
        if found := _HEAD.match(line):
            if head:
                yield first, head, " ".join(body)
            first, head, body = number, found[1], [line[found.end() :]]
        elif head:
            body.append(line)
        elif line:
            raise ValueError(f"line {number}: {line[:40]!r} is no statement, such as `discount: 0.9`")
    if head:
        yield first, head, " ".join(body)


def _values(words: list[str], count: int) -> list[float]:
    if len(words) != count:
        raise ValueError(f"it needs {counted(count, 'number')}, and has {' '.join(words)[:60]!r}")
    return list(map(float, words))


def _sparse(row: np.ndarray) -> dict[int, float]:
    return dict(zip(np.flatnonzero(row).tolist(), row[row != 0].tolist(), strict=True))


def _listing(said: _Statements) -> Listing:
    """A pair without transitions gets one of probability 0, so that its sum is reported."""
    states, actions = said.counts["states"], said.counts["actions"]
    rows = [
        {to: p for to, p in said.rows.pop(pair, {}).items() if p} or {pair // actions: 0.0}
        for pair in range(states * actions)
    ]
    pair = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    to = np.fromiter(itertools.chain.from_iterable(rows), np.int64)
    chance = np.fromiter(itertools.chain.from_iterable(map(dict.values, rows)), float)
    chance, lines = unprinted(chance, pair, SUM_TOLERANCE), np.zeros((states, actions), int)
    lines.flat[list(said.lines)] = list(said.lines.values())
    state_names, action_names = (
        np.array(list(said.numbers[what])) if said.numbers[what] else None for what in ("states", "actions")
    )
    names = Names(state_names, action_names, lines, "line")
    return Listing(pair // actions, pair % actions, to, chance, (states, actions), names)


def _earned(rules: list[tuple[int, int, int, float]], listing: Listing) -> np.ndarray:
    """[E]: what the last rule that covers each transition gives it, or else 0."""
    table, states = np.array(rules).reshape(-1, 4), listing.shape[0]
    index, last = table[:, :3].astype(np.int64), np.full(len(listing.state), -1)
    entries = np.column_stack([listing.action, listing.state, listing.next_state])
    for given in itertools.product((True, False), repeat=3):
        if (chosen := np.flatnonzero(((index != ALL) == given).all(axis=1))[::-1]).size:
            weights = np.array([states**2, states, 1]) * given
            keys, first = np.unique(index[chosen] @ weights, return_index=True)
            place = np.searchsorted(keys, wanted := entries @ weights).clip(max=len(keys) - 1)
            last = np.maximum(last, np.where(keys[place] == wanted, chosen[first[place]], -1))
    return np.append(table[:, 3], 0.0)[last]
