"""Splitting seeds across devices and cores.

One program spans all the devices. On a CPU, by default, one thread for each core runs a single device's
program on lanes of its own, so that the program does not depend on how many cores there are.
"""

import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from levis_jax._host.machine import usable_cores
from levis_jax._numerics import xla
from levis_jax._numerics.arrays import T

SHARED, BY_LANE = PartitionSpec(), PartitionSpec("lanes")


def cpu_devices_chosen() -> bool:
    """Whether the user has told JAX how many CPU devices to have."""
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    return flagged or jax.config.values["jax_num_cpu_devices"] >= 0


class Workers(NamedTuple):
    """Each device, under each thread, is one worker. All workers have equally many lanes."""

    devices: tuple[Any, ...]
    platform: str  # whose tiles and workarounds they get
    threads: int = 1

    @classmethod
    def on(cls, devices: Sequence[Any] | None) -> Self:
        """These devices. With None: all local ones, and every core unless the user has chosen a number."""
        if devices is None:
            local = tuple(jax.local_devices())
            if local[0].platform != "cpu":
                return cls(local, xla.target(local[0].platform))
            return cls(local[:1], xla.target("cpu"), len(local) if cpu_devices_chosen() else usable_cores())
        listed = tuple(devices) if isinstance(devices, Sequence | np.ndarray) else ()
        if not 0 < len(listed) == len({each for each in listed if isinstance(each, jax.Device)}):
            raise ValueError(
                "devices must be a list of distinct JAX devices, such as jax.local_devices()[:1], and is "
                f"{devices!r}. Leave it out to use all of them."
            )
        return cls(listed, xla.target(listed[0].platform))

    @property
    def size(self) -> int:
        return len(self.devices) * self.threads

    @property
    def mesh(self) -> Mesh | None:
        """None for one device. A mesh is part of an array's type, so the set-up would be traced again."""
        return Mesh(np.array(self.devices), ("lanes",)) if len(self.devices) > 1 else None

    def sharding(self, spec: PartitionSpec) -> jax.sharding.Sharding:
        if (mesh := self.mesh) is None:
            return jax.sharding.make_single_device_sharding(self.devices[0])
        return NamedSharding(mesh, spec)

    def split(self, rows: T, like: T, lanes: int) -> list[T]:
        """For each thread, its part of rows[seeds, ...] on the devices, with zeros up to [lanes, *like]."""

        def padded(thread: int, x: np.ndarray, one: Any) -> np.ndarray:
            whole = np.zeros((len(self.devices), lanes, *one.shape), one.dtype)
            for device, block in enumerate(whole):
                own = x[thread * len(self.devices) + device :: self.size]
                block[tuple(map(slice, own.shape))] = own
            return whole.reshape(len(self.devices) * lanes, *one.shape)

        parts = [jax.tree.map(lambda *x, i=i: padded(i, *x), rows, like) for i in range(self.threads)]
        return jax.device_put(parts, self.sharding(BY_LANE))

    def joined(self, parts: Sequence[T], like: T, seeds: int) -> T:
        """The inverse of `split`: NumPy arrays [seeds, *like]. Copies, as calls reuse the buffers."""

        def rows(one: Any, *by_thread: np.ndarray) -> np.ndarray:
            whole = np.empty((seeds, *one.shape), one.dtype)
            for own, block in self.paired(whole, by_thread):
                own[...] = block
            return whole

        return jax.tree.map(rows, like, *parts)

    def paired(self, whole: np.ndarray, by_thread: Sequence[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each worker, its rows of whole[seeds, ...], and a view of its lanes without their padding."""
        blocks = (block for part in by_thread for block in np.split(np.asarray(part), len(self.devices)))
        for worker, block in enumerate(blocks):
            own = whole[worker :: self.size]
            yield own, block[tuple(map(slice, own.shape))]
