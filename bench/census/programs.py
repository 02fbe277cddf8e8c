"""The programs that are compiled for the card, and those among them whose whole runs are counted."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

import levis_jax as lj
from bench.census import h100
from bench.reference import problems
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import in_float_type
from levis_jax.simulation.engines import ENGINES, engine_for
from levis_jax.simulation.engines.tiling import ACCELERATOR
from levis_jax.simulation.programs.program import Program
from levis_jax.simulation.programs.setup import set_up
from levis_jax.simulation.programs.workers import SHARED, Workers
from levis_jax.simulation.running.batches import Batch, ThreadBatch


class Study(NamedTuple):
    """One chunk of seeds. The run on the CPU has `sample` of them, in tiles narrowed in proportion."""

    problem: Callable[[], lj.SSP]
    learner: Callable[[lj.SSP], lj.Learner]
    engine: str
    seeds: int
    episodes: int
    sample: int = 0

    def lower(self) -> jax.stages.Lowered:
        setup, engine = self._sized()
        return self._lowered(Program(setup, engine, Workers((h100.device(),), "gpu"), self.seeds))[0]

    def run(self) -> None:
        setup, engine = self._sized()
        narrowed = {
            name: math.ceil(width * self.sample / self.seeds)
            for name, width in dataclasses.asdict(engine).items()
            if name.endswith("_lanes")
        }
        workers = Workers(tuple(jax.devices("cpu")[:1]), "gpu")
        program = Program(setup, dataclasses.replace(engine, **narrowed), workers, self.sample)
        lowered, results = self._lowered(program)
        batch = Batch.started(program, np.arange(self.sample))
        arguments = jax.tree.leaves((setup.inputs, batch.threads[0].state, np.int32(2**30)))
        state = results.unflatten(lowered.compile()(*arguments))[0]
        if batch._replace(threads=[ThreadBatch(state)]).runs().status.any():
            raise RuntimeError("Some seeds of the counted run are not OK.")

    @staticmethod
    def _lowered(program: Program) -> tuple[jax.stages.Lowered, Any]:
        """Past the package's caches, which do not see that the census has patched JAX's loops."""
        with xla.compiling_for("gpu"):
            return program.request().lowered()

    def _sized(self) -> tuple[Any, Any]:
        ssp, leaps = self.problem(), ENGINES[self.engine].leaps
        kind = engine_for(self.engine, learner := self.learner(ssp), "gpu")
        setup = set_up(ssp, learner, self.episodes, None, None, leaps=leaps, platform="gpu")
        return setup, kind.sized(ACCELERATOR, self.seeds, setup.inputs, setup.shapes, setup.workspace)


class Kernel(NamedTuple):
    """`evi` in a user's own `jit`: under `vmap` over some confidence sets, or for one."""

    problem: Callable[[], lj.SSP]
    solver: str
    regions: int | None
    sample: int | None = None
    options: dict[str, Any] | None = None  # the compiler's

    def lower(self) -> jax.stages.Lowered:
        sharding = Workers((h100.device(),), "gpu").sharding(SHARED)

        def placed(x: np.ndarray, *rows: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((*rows, *x.shape[len(rows) :]), x.dtype, sharding=sharding)

        model, region = self._arguments()
        rows = [self.regions] if self.regions else []
        with xla.compiling_for("gpu"):
            return self._function().lower(
                jax.tree.map(placed, model), jax.tree.map(lambda x: placed(x, *rows), region)
            )

    def run(self) -> None:
        with xla.compiling_for("gpu"):
            if np.any(self._function()(*self._arguments()).status):
                raise RuntimeError("Some of the counted plans are not OK.")

    def _function(self) -> Any:
        plan = functools.partial(lj.evi, solver=self.solver)
        return jax.jit(jax.vmap(plan, (None, 0)) if self.regions else plan, compiler_options=self.options)

    def _arguments(self) -> tuple[lj.Model, lj.Ellipsoid]:
        """Sets like those of the benchmark `sparse_states`."""
        ssp, rng = self.problem(), np.random.default_rng(0)
        phi = problems.mixture(20, 4, ssp.model.dimension, 0)[0]
        sets = [
            problems.confidence_set(phi, ssp.theta, 10**6, rng, scale=0.3) for _ in range(self.sample or 1)
        ]
        parts = map(np.array, zip(*sets, strict=True)) if self.regions else sets[0]
        return in_float_type((ssp.model, lj.Ellipsoid(*parts)))


def _levis(ssp: lj.SSP, kind: Callable[[float], lj.Learner] = lj.Levis) -> lj.Learner:
    return kind(round(lj.solve(ssp).b_star, 9))


LEARNERS: dict[str, Callable[[lj.SSP], lj.Learner]] = {
    "Levis": _levis,
    "BernsteinLevis": functools.partial(_levis, kind=lj.BernsteinLevis),
    "TightLevis": lambda ssp: lj.TightLevis(),
    "LikelihoodLevis": lambda ssp: lj.LikelihoodLevis(),
    "Betting": lambda ssp: lj.Betting(),
    "LinearPosteriorSampling": lambda ssp: lj.LinearPosteriorSampling(),
    "PosteriorSampling, sparse": lambda ssp: lj.PosteriorSampling(prior_mass=1),
    "EbSsp": functools.partial(_levis, kind=lj.EbSsp),
    "BernsteinSsp": lambda ssp: lj.BernsteinSsp(),
    "UcSsp": lambda ssp: lj.UcSsp(),
    "Greedy": lambda ssp: lj.Greedy(),
    "PosteriorSampling": lambda ssp: lj.PosteriorSampling(),
    "UniformRandom": lambda ssp: lj.UniformRandom(),
    "FixedPolicy": lambda ssp: lj.FixedPolicy(lj.solve(ssp).policy),
}
_GRID = functools.partial(lj.instances.gridworld, rows=10, columns=10)
_NO_TRITON = {"xla_gpu_enable_triton_gemm": False}  # as docs/gpu.md advises
_MIXTURE = functools.partial(lj.instances.sparse_mixture, d=4)
COUNTED: dict[str, Study | Kernel] = {
    "hard": Study(lj.instances.hard, _levis, "steps", 100_000, 10**4, sample=2048),
    "grid": Study(_GRID, _levis, "steps", 4096, 1000, sample=128),
    "leaps": Study(lj.instances.hard, _levis, "leaps", 100_000, 10**12, sample=256),
    "evi_batch": Kernel(functools.partial(_MIXTURE, states=20), "arc", 16_384, sample=256),
    "evi_large": Kernel(functools.partial(_MIXTURE, states=100_000), "arc", None),
}


def _compiled_only() -> Iterator[tuple[str, str, Study | Kernel]]:
    """The name, the float type and the program, for each choice that a user has."""
    for dtype in ("float64", "float32"):
        engines = [name for name in ("steps", "leaps") if dtype == "float64" or not ENGINES[name].leaps]
        for engine, name in itertools.product(engines, LEARNERS):
            yield (
                f"{engine}, {name}",
                dtype,
                Study(lj.instances.gridworld, LEARNERS[name], engine, 4096, 10**4),
            )
        tabular = functools.partial(lj.instances.gridworld, features="tabular")
        yield "steps, tabular Levis", dtype, Study(tabular, _levis, "steps", 4096, 10**4)
        for kind in (lj.QLearning, lj.RealTimeBetting, lj.ViSsp):
            yield (
                f"steps, {kind.__name__}",
                dtype,
                Study(tabular, lambda ssp, kind=kind: kind(), "steps", 4096, 10**4),
            )
        # At this d, products are matrix products and not fused sums.
        wide = functools.partial(lj.instances.random_mixture, states=6, d=12)
        for name in ("Levis", "LikelihoodLevis", "LinearPosteriorSampling"):
            yield f"steps, wide {name}", dtype, Study(wide, LEARNERS[name], "steps", 4096, 10**4)
        many = functools.partial(lj.instances.hard, d=12)
        yield (
            "steps, LikelihoodLevis with many actions",
            dtype,
            Study(many, LEARNERS["LikelihoodLevis"], "steps", 256, 10**4),
        )
        for solver in ("arc", "projected_gradient"):
            yield f"evi, {solver}", dtype, Kernel(lj.instances.random_mixture, solver, 1024)
            yield f"wide evi, {solver}", dtype, Kernel(wide, solver, 1024, options=_NO_TRITON)


PROGRAMS = {name: ("float64", program) for name, program in COUNTED.items()}
PROGRAMS |= {f"{name} in {dtype}": (dtype, program) for name, dtype, program in _compiled_only()}
