"""Knowing a compiled learner by what it computes: the trace of its methods, and the constants in that."""

import contextlib
import dataclasses
import functools
import gc
import hashlib
import random
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

from levis_jax._compilation.code import BUILD, OWNED, Code
from levis_jax._compilation.digests import digest
from levis_jax._compilation.executables import abstract, tracing
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import Array, numpy_rules, real
from levis_jax.learners import StepLearner
from levis_jax.learners.protocol import Learner, most_outcomes
from levis_jax.problems import Model
from levis_jax.simulation.core import decisions
from levis_jax.simulation.core.answers import is_due
from levis_jax.simulation.core.draws import action_key

TRIES = 3  # traces that must all draw random numbers, since a first call or another thread may do so once


class Fingerprint(NamedTuple):
    """Comments and names change neither part. Two can be compared only if they were traced alike."""

    computes: str | None  # None if a trace does not hold all of it, as when it calls back into Python
    traced_with: str  # the package's build, JAX's version and the platform


class Probe(NamedTuple):
    """A `prepared` model and learner, to be traced. blank[M] is zeros, in the type of the run's counts."""

    model: Model
    learner: Learner
    blank: np.ndarray
    platform: str | None

    def identified(self, code: Code) -> Code:
        """For `Code.of` the model and the learner. Unless that is the package's, it takes a trace."""
        if code is OWNED:
            return code
        for _ in range(TRIES):
            with _noting_draws() as drawn:
                code = self._traced()
            if not drawn:
                return dataclasses.replace(code, confirmed=functools.partial(self._confirmed, code))
        raise ValueError(
            f"{type(self.learner).__name__} makes or draws from a generator of NumPy's or Python's while it "
            "is traced. Those draws would be constants, the same for every seed and step. Draw from `key`, "
            "with jax.random, and make any fixed random table outside its methods."
        )

    def fingerprint(self, code: Code) -> Fingerprint:
        """Of the `identified` code, and the learner's numbers."""
        tools = f"levis-jax {BUILD}, jax {jax.__version__}, {self.platform or xla.target()}"
        if (known := code.digest or self._traced().digest) is None or known.callbacks:
            return Fingerprint(None, tools)
        found = hashlib.sha256(known.text.encode())
        for x in map(np.asarray, jax.tree.leaves(self.learner)):
            # A number that comes from the problem, as B* does, can differ between machines in its last bits.
            found.update(f"{x:.12g};".encode() if x.ndim == 0 and x.dtype.kind == "f" else x.tobytes())
        return Fingerprint(found.hexdigest(), tools)

    def _confirmed(self, before: Any) -> Code:
        code: Any = self._traced()
        if code.digest.text != before.digest.text:
            raise ValueError(
                f"{type(self.learner).__name__} computes something else than when this run was set up. Its "
                "code, or something that it reads, has changed since, or it reads a clock or random numbers."
            )
        return code

    @numpy_rules
    def _traced(self) -> Code:
        code, float64 = Code.of((self.model, self.learner)), self.model.cost.dtype == np.float64
        advice = decisions.advising_static(self.learner)
        with jax.enable_x64(float64), xla.compiling_for(self.platform), tracing(None, code), advice:
            closed, answers = jax.make_jaxpr(_asked, return_shape=True)(*abstract(self[:3]))
        # What is no array: the names in `info`, and the classes of a memory and a trigger.
        trigger, known = answers[0].decision.trigger, digest(closed)
        promise = decisions.Promise.of(self.learner, trigger, leaps=False).name
        known = known._replace(text=f"{known.text} {[sorted(x.info) for x in answers[:-1]], promise}")
        identity = None if code.patched else (known, jax.tree.structure(answers))
        return dataclasses.replace(code, identity=identity, digest=known)


def _asked(model: Model, learner: Learner, blank: Array) -> list[Any]:
    """All that a run takes from a learner: its answers, and then the rest."""
    seed = blank[0].astype(np.uint32)
    if isinstance(learner, StepLearner):
        first, state = decisions.first_memory(model, learner, seed), blank[0]
        action = decisions.action_of(model, learner, first, state, action_key(seed, state))
        memory = decisions.observed(model, learner, first, state, action, blank[-1] + 1, real(state))
        if model.feedback == "full":
            memory = decisions.observed(model, learner, memory, real(model.cost), method="observe_costs")
        return [decisions.summarised(model, learner, memory), (first, action, memory)]
    with most_outcomes(len(blank)):
        answer = decisions.first_epoch(model, learner, seed, blank)
        if (decision := answer.decision).trigger is None:
            return [answer, None]
        visits = decisions.no_visits(model, decision.policy, blank)
        later = decisions.next_epoch(model, learner, seed, decision, visits)
        return [answer, later, is_due(decision.trigger, visits)]


@contextlib.contextmanager
def _noting_draws() -> Iterator[list[Any]]:
    """Afterwards, it lists the generators that were drawn from, and the calls that seeded new ones."""
    kinds = {*np.random.BitGenerator.__subclasses__(), random.Random, *random.Random.__subclasses__()}
    kinds.discard(random.SystemRandom)  # which has no state
    generators = [x for x in gc.get_objects() if type(x) in kinds]

    def state(x: Any) -> Any:
        return x.getstate() if isinstance(x, random.Random) else jax.tree.map(_listed, x.state)

    before, drawn = list(map(state, generators)), list[Any]()
    with mock.patch("random._urandom", wraps=random._urandom) as entropy:  # type: ignore[attr-defined]
        yield drawn
    drawn += [x for x, old in zip(generators, before, strict=True) if state(x) != old] + entropy.mock_calls


def _listed(x: Any) -> Any:
    return x.tolist() if isinstance(x, np.ndarray) else x
