"""Compiling one program, and holding the counts of its run against their limits."""

import itertools
import time
import tomllib
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jax

from bench.census import hlo, trips
from bench.census.programs import COUNTED, PROGRAMS, Kernel, Study

LIMITS = tomllib.loads(Path(__file__).with_name("limits.toml").read_text())


class Outcome(NamedTuple):
    sound: bool
    text: str = ""


def totals(kernels: Iterable[hlo.Kernel]) -> dict[str, float]:
    launches, waits, nbytes = map(sum, zip(*(kernel[2:] for kernel in kernels), strict=True))
    return {"launches": launches, "waits": waits, "gigabytes": nbytes / 1e9}


def census(name: str, program: Study | Kernel) -> Outcome:
    """Whether a run is within its limits, and its counts in all and loop by loop."""
    sites = trips.Sites()
    with sites.named(counting=True):
        program.run()
        jax.effects_barrier()
    with sites.named(counting=False):
        compiled = program.lower().compile()
    kernels = sorted(hlo.kernels(hlo.parse(compiled.as_text()), sites.passes()))
    rows = [
        ("  " * len(place) + (place[-1] if place else "outside loops"), totals(group))
        for place, group in itertools.groupby(kernels, lambda kernel: kernel.place)
    ]
    counts = totals(kernels)
    lines = [f"{compiled.memory_analysis().temp_size_in_bytes / 1e9:.2f} GB of workspace"]
    lines.append(f"    {'':40}" + "".join(f"{title:>12}" for title in counts))
    for title, row in [*rows, ("all", counts), ("limit", LIMITS[name])]:
        lines.append(f"    {title:40}" + "".join(f"{row[key]:12,.0f}" for key in counts))
    over = [key for key in counts if counts[key] > LIMITS[name][key]]
    return Outcome(not over, "\n".join(lines + [f"    The {key} are over their limit." for key in over]))


def check(name: str) -> Outcome:
    (dtype, program), began = PROGRAMS[name], time.monotonic()
    try:
        with jax.enable_x64(dtype == "float64"):
            found = census(name, program) if name in COUNTED else Outcome(bool(program.lower().compile()))
    except Exception:
        found = Outcome(False, traceback.format_exc())
    verdict = f"{name}: {'ok' if found.sound else 'FAILED'} in {time.monotonic() - began:.0f} s."
    return found._replace(text=f"{verdict} {found.text}")
