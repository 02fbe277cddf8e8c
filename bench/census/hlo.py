"""Counting the launches, the waits for the host and the bytes of a program that XLA compiled for a GPU."""

import collections
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

SITE = re.compile(r"site\[([^\]]*)\]")
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "copy-done"}
FREE |= {"async-done", "fusion-done", "add-dependency"}
PARTIAL_READS = {"gather", "slice", "dynamic-slice", "broadcast"}  # at most one element read for each result
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.S | re.M)
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\(([^)]*)\)(.*)")
_ARRAY = re.compile(r"(pred|bf16|[fsu]\d+)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")


class Instruction(NamedTuple):
    name: str
    opcode: str
    operands: list[str]
    attributes: str
    elements: int
    nbytes: int
    number: int  # of a parameter


class Kernel(NamedTuple):
    """One instruction over a whole run."""

    place: tuple[str, ...]  # the loops and branches around it
    name: str
    launches: float
    waits: float
    nbytes: float


Module = dict[str, dict[str, Instruction]]


def parse(text: str) -> Module:
    """Each computation's instructions, operands first and the root last. The program's own is "entry"."""

    def instruction(name: str, shape: str, opcode: str, operands: str, attributes: str) -> Instruction:
        arrays = [
            (math.prod(map(int, filter(None, axes.split(",")))), int(re.sub(r"\D", "", kind) or 8))
            for kind, axes in _ARRAY.findall(shape)
        ]
        sizes = sum(count for count, _ in arrays), sum(count * bits // 8 for count, bits in arrays)
        number = int(operands) if opcode == "parameter" else -1
        return Instruction(name, opcode, _NAME.findall(operands), attributes, *sizes, number)

    return {
        "entry" if entry else name: {
            found[1]: instruction(*found.groups())
            for found in map(_INSTRUCTION.match, body.splitlines())
            if found
        }
        for entry, name, body in _COMPUTATION.findall(text)
    }


def kernels(
    module: Module,
    passes: Mapping[str, float],
    name: str = "entry",
    times: float = 1,
    place: tuple[str, ...] = (),
) -> Iterator[Kernel]:
    """`passes` has, for each site, the mean passes of its loop or the share of visits that take its branch.

    A loop of unknown length waits for the host at each test, and so does a branch.
    """
    for each in module[name].values():
        if each.opcode == "while":
            known = re.search(r'known_trip_count":\{"n":"(\d+)', each.attributes)
            trips = int(known[1]) if known else passes[_site(each)]
            inside = (*place, f"loop of {trips}" if known else _site(each))
            yield from kernels(module, passes, _called(each, "body")[0], times * trips, inside)
            if not known:
                yield Kernel(inside, each.name, 0, times * (trips + 1), 0)
                yield from kernels(module, passes, _called(each, "condition")[0], times * (trips + 1), inside)
        elif each.opcode == "conditional":
            taken, inside = passes[_site(each)], (*place, _site(each))
            yield Kernel(inside, each.name, 0, times, 0)
            branches = _called(each, "(?:branch|false)_computations?") + _called(each, "true_computation")
            for branch, share in zip(branches, (1 - taken, taken), strict=True):
                yield from kernels(module, passes, branch, times * share, inside)
        elif each.opcode == "call":
            yield from kernels(module, passes, _called(each, "to_apply")[0], times, place)
        elif each.opcode not in FREE:
            yield Kernel(place, each.name, times, 0, times * moved(module, module[name], each))


def moved(module: Module, scope: dict[str, Instruction], kernel: Instruction) -> float:
    """The bytes that one launch reads and writes, each counted once.

    A gather or a slice reads only what it returns, and an update in place touches only what it changes.
    """
    if kernel.opcode in ("fusion", "async-start", "fusion-start"):
        body = module[_called(kernel, "calls")[0]]
    else:
        body = {name: scope[name]._replace(opcode="parameter", operands=[]) for name in kernel.operands}
        body[kernel.name] = kernel
    root = list(body.values())[-1]
    if root is not kernel and root.opcode == "fusion":
        return moved(module, body, root)
    used: dict[str, float] = collections.defaultdict(float)  # elements
    written = 0.0
    for name in root.operands if root.opcode == "tuple" else [root.name]:
        while body[name].opcode == "bitcast":
            name = body[name].operands[0]
        result = body[name]
        if result.opcode in ("scatter", "dynamic-update-slice"):
            scatters = result.opcode == "scatter"  # which reads each place, to combine it with the update
            for operand in result.operands[1:]:
                used[operand] = body[operand].elements
            update = body[result.operands[-1 if scatters else 1]]
            written += min(update.nbytes, result.nbytes) * (1 + scatters)
        else:
            used[name] = result.elements
            written += result.nbytes
    read = 0.0
    for each in reversed(body.values()):
        count = min(used[each.name], each.elements)
        share = count / max(each.elements, 1)
        read += share * each.nbytes * (each.opcode == "parameter")
        for index, operand in enumerate(each.operands):
            partial = index == 0 and each.opcode in PARTIAL_READS
            used[operand] += count if partial else share * body[operand].elements
    return read + written


def _called(instruction: Instruction, role: str) -> list[str]:
    return _NAME.findall("".join(re.findall(rf"\b{role}=(\{{[^}}]*\}}|\S+)", instruction.attributes)))


def _site(instruction: Instruction) -> str:
    if not (sites := SITE.findall(instruction.attributes)):
        raise ValueError(f"No run has counted the passes of {instruction.name}: {instruction.attributes}")
    return sites[-1]
