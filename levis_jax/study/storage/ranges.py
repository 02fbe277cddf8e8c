"""Sets of seed numbers, kept as sorted ranges so that their size costs nothing."""

import itertools
from collections.abc import Iterable


def ordered(ranges: Iterable[range]) -> list[range]:
    return sorted((part for part in ranges if part), key=lambda part: (part.start, part.stop))


def union(ranges: Iterable[range]) -> list[range]:
    """The same seeds, as the fewest ranges."""
    joined: list[range] = []
    for part in ordered(ranges):
        if joined and part.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, part.stop))
        else:
            joined.append(part)
    return joined


def ends(ranges: Iterable[range]) -> list[tuple[int, int]]:
    """Their union, as a manifest stores it."""
    return [(part.start, part.stop) for part in union(ranges)]


def common(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def without(whole: range, taken: Iterable[range]) -> list[range]:
    """The seeds of `whole` that are in none of `taken`."""
    holes = union(common(whole, part) for part in taken)
    starts = [whole.start, *(hole.stop for hole in holes)]
    stops = [*(hole.start for hole in holes), whole.stop]
    return ordered(map(range, starts, stops))


def overlapping(ranges: Iterable[range]) -> tuple[range, range] | None:
    """Two ranges that share a seed, if there are any."""
    return next((pair for pair in itertools.pairwise(ordered(ranges)) if common(*pair)), None)


def share(whole: range, index: int, count: int) -> range:
    """Part `index` of `count` near-equal parts."""
    return whole[len(whole) * index // count : len(whole) * (index + 1) // count]


def size(ranges: Iterable[range]) -> int:
    return sum(map(len, ranges))


def describe(ranges: Iterable[range]) -> str:
    return ", ".join(f"{part.start}:{part.stop}" for part in union(ranges)) or "none"
