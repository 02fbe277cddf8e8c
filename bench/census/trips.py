"""Naming a program's loops and branches, and counting their passes in a run on the CPU."""

import collections
import contextlib
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from levis_jax._compilation.executables import forget


class Sites:
    """Each `while_loop` and `cond`, named after its caller and numbered in the order of tracing."""

    def __init__(self) -> None:
        self.visits: collections.Counter[str] = collections.Counter()
        self.bodies: collections.Counter[str] = collections.Counter()

    def passes(self) -> dict[str, float]:
        """For each visit to a site, the mean passes through its body or its true branch."""
        return {site: self.bodies[site] / max(visits, 1) for site, visits in self.visits.items()}

    @contextlib.contextmanager
    def named(self, *, counting: bool) -> Iterator[None]:
        """Programs that are traced inside carry the names. With `counting`, they also call back."""
        seen: collections.Counter[str] = collections.Counter()

        def tick(counter: collections.Counter[str], site: str) -> None:
            if counting:
                counter[site] += 0
                jax.debug.callback(lambda: counter.update([site]))

        def watched(control: Callable[..., Any]) -> Callable[..., Any]:
            def call(test: Any, body: Callable[..., Any], *rest: Any) -> Any:
                frames = traceback.extract_stack()[:-1]
                caller = next(each for each in reversed(frames) if Path(each.filename).stem != "lanes")
                name = f"{Path(caller.filename).stem}.{caller.name}"
                seen[name] += 1
                site = f"{name} {seen[name]}"

                def counted(*arguments: Any) -> Any:
                    tick(self.bodies, site)
                    return body(*arguments)

                tick(self.visits, site)
                with jax.named_scope(f"site[{site}]"):
                    return control(test, counted, *rest)

            return call

        # Every pass must trace the same things in the same order, or their sites get other numbers.
        jax.clear_caches()
        forget()
        try:
            with mock.patch.multiple(
                jax.lax, while_loop=watched(jax.lax.while_loop), cond=watched(jax.lax.cond)
            ):
                yield
        finally:
            jax.clear_caches()
            forget()
