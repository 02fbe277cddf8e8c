"""Finding the tables that a `StepLearner` does not change in place, in the compiled text of its steps."""

import math
import re

import jax

from levis_jax._compilation.executables import Request, abstract, executable
from levis_jax._numerics import xla
from levis_jax._numerics.jaxprs import SMALL
from levis_jax.simulation.core.state import Inputs, RunState
from levis_jax.simulation.engines.stepwise import walked
from levis_jax.simulation.programs.setup import Setup

_COMPUTATION = re.compile(r"^%(\S+) \(.*\{\n((?:  .*\n)*)", re.MULTILINE)
_RESULT = re.compile(r"%(\S+) = \w+\[([\d,]+)\]\S* ([\w-]+)\(")
_FREE = re.compile(r"parameter|get-tuple-element|bitcast$|call|while|barrier|update.slice|scatter")


def step_text(setup: Setup) -> str:
    """The steps, as they are compiled for a CPU."""
    cpu = jax.local_devices(backend="cpu")[0]
    shapes = abstract((setup.inputs, setup.shapes), jax.sharding.make_single_device_sharding(cpu))
    with xla.compiling_for("cpu"):
        request = Request(_walk, (), shapes, setup.title, (cpu,), xla.compiler_options(scalar=True))
        return executable(request, setup.code).compiled().as_text() or ""


def copied_tables(setup: Setup) -> list[str]:
    """The arrays of the memory that have the size of something which each step writes in full."""
    bodies = dict(_COMPUTATION.findall(text := step_text(setup)))
    looped = list(dict.fromkeys(re.findall(r"body=%([\w.-]+)", text)))
    for name in looped:  # it grows, by each computation at most once
        called = (
            x
            for line in bodies[name].splitlines()
            if " fusion(" not in line
            for x in re.findall(r"%([\w.-]+)", line)
        )
        looped += [x for x in dict.fromkeys(called) if x in bodies and x not in looped]
    written = {
        math.prod(map(int, shape.split(",")))
        for name in looped
        for result, shape, operation in _RESULT.findall(bodies[name])
        if not _FREE.search(result if operation == "fusion" else operation)
    }
    tables = jax.tree.leaves_with_path(setup.shapes.decision.memory)
    return [
        f"memory{jax.tree_util.keystr(path)}" for path, x in tables if x.size > SMALL and x.size in written
    ]


def _walk(inputs: Inputs, run: RunState) -> RunState:
    return walked(inputs, run, inputs.world.max_steps)[0]
