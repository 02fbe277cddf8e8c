"""From a function and the shapes of its arguments to a compiled program, by the quickest way that is sound.

A program is looked for under two names. One comes from the request: the function, the shapes, the code's
revision and the settings. On disk it serves only the package's own code, for which it saves the tracing.
The other comes from the traced program's text, and serves any code.
"""

import collections
import contextlib
import functools
import gc
import hashlib
import itertools
import pickle
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import serialize_executable

from levis_jax._compilation import environment, notice, store
from levis_jax._compilation.code import SOURCES, Code
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import numpy_rules

MOST_IN_MEMORY = 512
COMPILERS = 6  # threads: both programs of a study's present cell and of the next two
_SYMBOL = r'@(?:"[^"]*"|[\w.$]+)'
_ASKED, _HIT = (f"/jax/compilation_cache/{name}" for name in ("compile_requests_use_cache", "cache_hits"))

_memory: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_heard = threading.local()  # `events`: what JAX has reported of this thread's compilation


class Request(NamedTuple):
    """`function(*static, *arguments)`, for the shapes, types and shardings of the arguments' leaves."""

    function: Callable[..., Any]  # of the package, at the top of its module
    static: tuple[Hashable, ...]  # each with a repr that says all about it
    arguments: tuple[Any, ...]  # whose leaves are `jax.ShapeDtypeStruct`
    title: str  # for the notice
    devices: tuple[Any, ...] = ()
    options: xla.Options = ()
    donated: int | None = None  # the argument whose buffers the results may take

    def key(self) -> tuple[Any, ...]:
        leaves, structure = jax.tree.flatten(self.arguments)
        shapes = tuple((x.shape, x.dtype, x.sharding) for x in leaves)
        named = self.function.__module__, self.function.__qualname__, self.static
        return named, structure, shapes, self.devices, self.options, self.donated

    @numpy_rules
    def lowered(self) -> tuple[jax.stages.Lowered, Any]:
        """As a function from leaves to leaves, and the structure of its result."""
        leaves, structure = jax.tree.flatten(self.arguments)
        results = []

        def flat(*given: Any) -> list[Any]:
            found, shape = jax.tree.flatten(
                self.function(*self.static, *jax.tree.unflatten(structure, given))
            )
            results.append(shape)
            return found

        flat.__name__ = self.function.__name__.lstrip("_")
        owners = [i for i, each in enumerate(self.arguments) for _ in jax.tree.leaves(each)]
        donated = [leaf for leaf, owner in enumerate(owners) if owner == self.donated]
        options = xla.accepted(self.devices[0], self.options) if self.options else {}
        # Unused arguments stay, or the text would not say which of two like ones the program reads.
        jitted = jax.jit(flat, donate_argnums=donated, keep_unused=True, compiler_options=options)
        return jitted.lower(*leaves), results[0]


class Executable(NamedTuple):
    """A program that is compiled, or is being compiled on another thread."""

    future: Future[jax.stages.Compiled]
    results: Any  # their structure
    title: str

    def compiled(self) -> jax.stages.Compiled:
        if self.future.done():
            return self.future.result()
        with notice.compiling(self.title):
            return self.future.result()

    def __call__(self, *arguments: Any) -> Any:
        return self.results.unflatten(self.compiled()(*jax.tree.leaves(arguments)))


def abstract(tree: Any, sharding: Any = None, rows: tuple[int, ...] = ()) -> Any:
    """The shapes and types of a tree's arrays, each with `rows` before its own axes."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*rows, *x.shape), x.dtype, sharding=sharding), tree)


def executable(request: Request, code: Code) -> Executable:
    """It returns once the program is loaded or traced. Compilation goes on in the background."""
    key = request.key(), environment.settings()
    if known := _recalled((key, code.revision)):
        return known
    code = code.refreshed()
    known = _recalled((key, code.revision)) or Executable(*_found_or_traced(request, code), request.title)
    return _kept((key, code.revision), known)


def _found_or_traced(request: Request, code: Code) -> tuple[Future[jax.stages.Compiled], Any]:
    place, devices = store.folder(), request.devices
    note = environment.digest(devices, SOURCES, request.key())
    if code.owned and (noted := store.read(place, note)):
        name, results = pickle.loads(noted)
        if future := _loaded(place, name, devices):
            return future, results

    with _tracing(request, code):
        lowered, results = request.lowered()
    if not _stands_alone(lowered, text := lowered.as_text()):
        return _compiling(lowered, None, ""), results
    name = environment.digest(devices, text, request.options)
    if code.owned:
        store.write(place, note, pickle.dumps((name, results)))
    return _loaded(place, name, devices) or _kept(name, _compiling(lowered, place, name)), results


def result_shapes(request: Request, code: Code) -> Any:
    """`jax.eval_shape` for a `code` that is fresh, kept as programs are."""
    key = "shapes", request.key(), environment.settings(), code.revision
    if not (known := _recalled(key)):
        place, name = store.folder() if code.owned else None, environment.digest((), SOURCES, key[:2])
        if noted := store.read(place, name):
            known = pickle.loads(noted)
        else:
            with _tracing(request, code):
                traced = numpy_rules(functools.partial(request.function, *request.static))
                found, structure = jax.tree.flatten(jax.eval_shape(traced, *request.arguments))
            known = structure, [(x.shape, x.dtype) for x in found]
            if place:
                store.write(place, name, pickle.dumps(known))
    structure, leaves = _kept(key, known)
    return structure.unflatten([jax.ShapeDtypeStruct(*each) for each in leaves])


def text_digest(request: Request, code: Code) -> str | None:
    """A hash of the traced program, without its functions' names. None unless its text is all of it."""
    key = "text", request.key(), environment.settings(), code.revision
    if not (known := _recalled(key)):
        with _tracing(request, code):
            lowered = request.lowered()[0]
        text, numbers = lowered.as_text(), collections.defaultdict[str, int](itertools.count().__next__)
        named = set(re.findall(rf"func\.func private ({_SYMBOL})", text))
        plain = re.sub(_SYMBOL, lambda name: f"@{numbers[name[0]]}" if name[0] in named else name[0], text)
        known = [hashlib.sha256(plain.encode()).hexdigest() if _stands_alone(lowered, text) else None]
    return _kept(key, known)[0]


def forget() -> None:
    """Drop what this process holds. The folder stays."""
    _memory.clear()


@contextlib.contextmanager
def _tracing(request: Request, code: Code) -> Iterator[None]:
    """Tracing makes many objects and little garbage, so the collector would only slow it."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        with notice.compiling(request.title), code.tracing():
            yield
    finally:
        if collecting:
            gc.enable()


def _stands_alone(lowered: jax.stages.Lowered, text: str) -> bool:
    """Whether the text is all of the program: it calls no Python, and gets no constants as arguments."""
    arguments = text.partition(" @main(")[2].partition("\n")[0].count("%arg")
    return "callback" not in text and arguments == len(jax.tree.leaves(lowered.args_info))


def _loaded(place: Path | None, name: str, devices: Sequence[Any]) -> Future[jax.stages.Compiled] | None:
    if known := _recalled(name):
        return known
    if (content := store.read(place, name)) is None:
        return None
    future: Future[jax.stages.Compiled] = Future()
    try:
        where = {"backend": devices[0].client, "execution_devices": devices}
        future.set_result(serialize_executable.deserialize_and_load(*pickle.loads(content), **where))
    except jax.errors.JaxRuntimeError:
        return None
    return _kept(name, future)


def _compiling(lowered: jax.stages.Lowered, place: Path | None, name: str) -> Future[jax.stages.Compiled]:
    def compile_and_keep() -> jax.stages.Compiled:
        events = _heard.events = set()
        compiled = lowered.compile()
        # What JAX's own cache gives back can be serialised again, but has then lost its machine code.
        fresh = _HIT not in events and (
            _ASKED in events or not jax.config.values["jax_compilation_cache_dir"]
        )
        if place and fresh:
            with contextlib.suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
                store.write(place, name, pickle.dumps(serialize_executable.serialize(compiled)))
        return compiled

    return _compilers().submit(compile_and_keep)


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    jax.monitoring.register_event_listener(lambda event, **_: getattr(_heard, "events", set()).add(event))
    return ThreadPoolExecutor(COMPILERS, thread_name_prefix="levis-jax-compile")


def _recalled(key: Hashable) -> Any:
    """None for what is unknown, or has failed to compile."""
    known = _memory.pop(key, None)
    future = known.future if isinstance(known, Executable) else known
    failed = isinstance(future, Future) and future.done() and future.exception() is not None
    return None if known is None or failed else _kept(key, known)


def _kept(key: Hashable, value: Any) -> Any:
    _memory[key] = value
    if len(_memory) > MOST_IN_MEMORY:
        _memory.popitem(last=False)
    return value
