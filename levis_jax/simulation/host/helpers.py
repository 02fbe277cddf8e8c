"""Other processes, which take seeds of a learner in plain Python from the same queue.

A helper gets the user's modules as they are in this process, and not as their files have them. It proves
that it has the same learner by repeating the start of a seed that this process has run.
"""

import collections
import contextlib
import os
import pickle
import signal
import sys
import threading
import time
import weakref
from typing import Any

import jax

from levis_jax._compilation import store
from levis_jax._host import user_code
from levis_jax.simulation.host.account import Task
from levis_jax.simulation.host.moves import REPEATED_SHARE, Witness, plain_seed
from levis_jax.simulation.host.programs import Programs
from levis_jax.simulation.runs import Runs

FIRST_REPEAT_SECONDS = 0.5


class Helpers:
    """Each has a thread here that feeds it. None refers to the batch, whose end can therefore stop them.

    Attributes:
        group: how many seeds each takes at once.
        faults: why some have stopped. Their seeds are back in the queue.
    """

    def __init__(
        self, task: Task, witness: Witness, queue: collections.deque[int], done: dict[int, Runs]
    ) -> None:
        self.queue, self.done, self.group, self.faults = queue, done, 1, list[str]()
        self._parcel = _packed(task, witness)
        self._pools, self._threads = list[Any](), list[threading.Thread]()

    def __len__(self) -> int:
        return len(self._pools)

    def hire(self, owner: object) -> None:
        from joblib.externals import loky

        folder, float64 = store.folder(), jax.dtypes.canonicalize_dtype(float).itemsize == 8
        variables = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": str(float64), "PYTHONBREAKPOINT": "0"}
        variables[store.VARIABLE] = str(folder.parent) if folder else "off"
        pool = loky.ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=variables)
        weakref.finalize(owner, pool.shutdown, wait=False, kill_workers=True)
        self._pools.append(pool)
        self._threads.append(threading.Thread(target=self._feed, args=(pool,), daemon=True))
        self._threads[-1].start()

    def stop(self) -> None:
        """The seeds that they have not finished go back to the queue."""
        for pool in self._pools:
            pool.shutdown(wait=False, kill_workers=True)
        for thread in self._threads:
            thread.join(timeout=10)

    def _feed(self, pool: Any) -> None:
        seeds: list[int] = []
        try:
            pool.submit(_unpack, self._parcel).result()
            while seeds := taken(self.queue, self.group):
                self.done.update(zip(seeds, pool.submit(_run, seeds).result(), strict=True))
        except Exception as error:
            self.faults.append(f"{type(error).__name__}: {error}")
            self.queue.extendleft(reversed(seeds))


def taken(queue: collections.deque[int], count: int) -> list[int]:
    """The first seeds, as far as other threads leave any."""
    seeds = []
    with contextlib.suppress(IndexError):
        for _ in range(count):
            seeds.append(queue.popleft())
    return seeds


def _packed(task: Task, witness: Witness) -> bytes:
    """The modules that the learner's files import go along, for an import inside a function."""
    import cloudpickle

    learner, own = task.inputs.learner, user_code.own_modules()
    own = {name: module for name, module in own.items() if module is not sys.modules["__main__"]}
    imported = {name for name, _ in user_code.sources_of([learner], vars(learner).values())}
    added = [x for x in own.values() if x.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    with contextlib.ExitStack() as registered:
        for module in {x.__name__: x for x in added if x.__name__ in sys.modules}.values():
            cloudpickle.register_pickle_by_value(module)
            registered.callback(cloudpickle.unregister_pickle_by_value, module)
        barred = dict.fromkeys(own)  # None in `sys.modules` forbids an import
        with contextlib.suppress(TypeError, pickle.PicklingError):  # they may hold more than it needs
            return cloudpickle.dumps((task, witness, barred | {x: own[x] for x in imported & own.keys()}))
        return cloudpickle.dumps((task, witness, barred))


_held: list[Any] = []  # in a helper: its task, its witness and its programs


def _follow(parent: int) -> None:
    """The parent alone decides when to stop, and its end is the helper's, however it comes."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _unpack(parcel: bytes) -> None:
    task, witness, modules = pickle.loads(parcel)
    sys.modules.update(modules)
    _held[:] = task, witness, Programs()
    witness.require_repeat(task, _held[2], FIRST_REPEAT_SECONDS)


def _run(seeds: list[int]) -> list[Runs]:
    (task, witness, programs), began = _held, time.monotonic()
    found = []
    for seed in seeds:
        (run := plain_seed(task, seed, programs)).run()
        found.append(run.account.runs())
    witness.require_repeat(task, programs, REPEATED_SHARE * (time.monotonic() - began))
    return found
