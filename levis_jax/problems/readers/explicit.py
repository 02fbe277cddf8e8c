"""PRISM's explicit exports: a .tra file, with the .lab, .srew and .trew files beside it.

Storm's models have the same form, and so get their actions and their costs from here too.
"""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from levis_jax._host.scalars import check_choice
from levis_jax.limits import require_memory
from levis_jax.problems import inputs
from levis_jax.problems.constructors.transitions import Listing, from_listing
from levis_jax.problems.names import Names
from levis_jax.problems.ssp import SSP

UNLABELLED = "[]"
Table = dict[tuple[int, ...], tuple[float, str]]  # the number and the action's label, by the line's indices


def from_explicit(path: Path, goals: list[str], cost: Any, actions: str, dead_end_cost: float | None) -> SSP:
    (sizes, moves), labels = _table(path), _labels(path)
    if lacking := [name for name in ("init", *goals) if not labels.get(name)]:
        raise ValueError(f"no state has the label {lacking[0]!r}. The labels are: {', '.join(labels)}")
    index, (chance, label) = np.array(list(moves)), map(np.array, zip(*moves.values(), strict=True))
    owner, first, choice = np.unique(index[:, :-1], axis=0, return_index=True, return_inverse=True)
    named = {str(name): np.flatnonzero(label[first] == name) for name in np.unique(label) if name}
    action, names = named_actions(owner[:, 0], owner[:, 1:].sum(axis=1), named, actions)
    listing = Listing.checked(index[:, 0], action[choice.ravel()], index[:, -1], chance, Names(None, names))
    paid = chosen_cost(cost, _reward_files(path), lambda files: sum(_rewards(x, sizes, moves) for x in files))
    final = set().union(*map(labels.__getitem__, goals))
    return from_listing(listing, paid, labels["init"], final, dead_end_cost)


def named_actions(state: np.ndarray, order: np.ndarray, named: dict, actions: str) -> tuple[np.ndarray, Any]:
    """The action[C] of each choice, and the actions' names[A] or None. `named` has each label's choices."""
    check_choice("actions", actions, ("labels", "choices"))
    if not (labels := sorted(label for label in named if not label.isdecimal() and label != "__NOLABEL__")):
        return order, None
    label = np.full(len(state), len(labels))
    for number, name in enumerate(labels):
        label[named[name]] = number
    labels.append(UNLABELLED)
    if actions == "labels":  # a label's second choice in one state is another action
        ranked = np.argsort(key := state * len(labels) + label, kind="stable")
        repeat = np.empty_like(label)
        repeat[ranked] = np.arange(len(key)) - np.searchsorted(key[ranked], key[ranked])
        _, firsts, kind = np.unique(repeat * len(labels) + label, return_index=True, return_inverse=True)
        order = np.argsort(np.argsort(firsts))[kind]
    columns: dict[int, list[str]] = {}
    for key in np.unique(order * len(labels) + label).tolist():
        columns.setdefault(key // len(labels), []).append(labels[key % len(labels)])
    return order, without_repeats(["|".join(each) for each in columns.values()])


def without_repeats(names: list[str]) -> np.ndarray:
    """A repeated name gets #2, #3 and so on."""
    seen: dict[str, int] = {}
    for place, name in enumerate(names):
        seen[name] = seen.get(name, 0) + 1
        names[place] = name if seen[name] == 1 else f"{name} #{seen[name]}"
    return np.array(names)


def chosen_cost(
    cost: str | float | None, rewards: Mapping[str, Any], read: Callable[[Any], Any]
) -> np.ndarray:
    """One number, or [E] as read from one of the model's rewards."""
    if cost is not None and not isinstance(cost, str):
        return np.array(inputs.number("cost", cost))
    if (name := next(iter(rewards)) if cost is None and len(rewards) == 1 else cost) not in rewards:
        raise ValueError(
            f"cost is {cost!r}. It must be a number for every step, or one of the model's rewards: "
            f"{', '.join(map(repr, rewards)) or 'it has none'}"
        )
    return np.asarray(read(rewards[str(name)]))


def _table(path: Path, *, by_state: bool = False) -> tuple[list[int], Table]:
    """With the number of states, and for an MDP that of choices."""
    require_memory(40 * path.stat().st_size, "A file of this size")
    sizes, table, text = list[int](), Table(), path.read_text("utf-8-sig")
    if kind := re.search(r"# Transitions \((?!MDP|DTMC)(\w+)", text):
        raise ValueError(f"the model is a {kind[1]}, and only an MDP or a DTMC is an SSP")
    for number, line in enumerate(text.splitlines(), 1):
        words, width = line.partition("#")[0].split(), 1 if by_state else len(sizes)
        try:
            if words and sizes:
                x, label = words[width], "".join(words[width + 1 :])
                table[tuple(map(int, words[:width]))] = float(Fraction(x) if "/" in x else x), label
            sizes = sizes or list(map(int, words))
        except (ValueError, IndexError, ZeroDivisionError):
            raise ValueError(
                f"line {number}: {line.strip()[:40]!r} is not in PRISM's explicit format"
            ) from None
    states = max((max(key[0], key[-1]) + 1 for key in table), default=0)
    if len(sizes) not in (2, 3) or sizes[-1] != len(table) or sizes[0] < states:
        raise ValueError(
            f"its first line must count the states, any choices, and the entries. It has {sizes}, and there "
            f"follow {len(table):,} distinct entries over {states:,} states"
        )
    return sizes[:-1], table


def _labels(path: Path) -> dict[str, set[int]]:
    text = re.sub(r"#.*", "", path.with_suffix(".lab").read_text("utf-8-sig"))
    rows = [(int(state), has.split()) for state, has in re.findall(r"(\d+)\s*:(.*)", text)]
    names = re.findall(r'(\d+)\s*=\s*"([^"]*)"', text)
    return {name: {state for state, has in rows if number in has} for number, name in names}


def _reward_files(path: Path) -> dict[str, list[Path]]:
    """By the name of their structure, or else their own. With several, PRISM numbers them: model2.srew."""
    files, names = dict[str, list[Path]](), dict[str, str]()
    for file in sorted(path.parent.glob("*.[st]rew")):
        own = file.stem == path.stem or not file.with_suffix(".tra").exists()
        if own and re.fullmatch(rf"{re.escape(path.stem)}\d*", file.stem):
            files.setdefault(file.stem, []).append(file)
            if found := re.search(r'# Reward structure:? "(.+)"', file.read_text("utf-8", errors="replace")):
                names[file.stem] = found[1]
    return {names.get(stem, stem): group for stem, group in files.items()}


def _rewards(file: Path, sizes: list[int], moves: Table) -> np.ndarray:
    """[E], for the moves of a .tra file that has these sizes."""
    with inputs.reading(file.name):
        theirs, table = _table(file, by_state=(by_state := file.suffix == ".srew"))
        if theirs != (sizes[:1] if by_state else sizes) or not (by_state or table.keys() <= moves.keys()):
            raise ValueError("it has other states or transitions, so it is of another model")
    return np.array([table.get(key[:1] if by_state else key, (0.0, ""))[0] for key in moves])
