"""A checked spec: its cells, their seeds, and what they need."""

import dataclasses
import shutil
from pathlib import Path

from levis_jax._host.errors import StudyError
from levis_jax.simulation import Simulation
from levis_jax.simulation.request import STEPPED_EPISODES
from levis_jax.simulation.running.chunks import chunk_budget, even_size, require_room
from levis_jax.study.spec.schema import Settings
from levis_jax.study.storage import ranges
from levis_jax.study.storage.manifest import CellRecord, Manifest

_BATCH, _BATCH_GROWTH = 256, 16  # when seeds come in stages, the sizes that programs are compiled for


@dataclasses.dataclass(frozen=True)
class Job:
    """What this process needs to run one cell."""

    record: CellRecord
    simulation: Simulation
    chunk_size: int
    chunk_limit: int | None = None  # the user's. Without one, the compiled program can correct the size.
    finished: int | None = None  # how many of the wanted seeds the folder has. None for a new cell.

    @property
    def memory_bytes(self) -> int:
        return self.simulation.memory_bytes(self.chunk_size)

    def require_room(self) -> None:
        require_room(self.memory_bytes, self.chunk_size, self.simulation.devices)

    def estimated_chunk_size(self, seeds: int) -> int:
        """When this process has `seeds` in all, and before the compiler has had its say."""
        largest = self.chunk_limit or self.simulation.chunk_size(chunk_budget(self.simulation.devices))
        return even_size(seeds, largest)

    @property
    def work_per_seed(self) -> int:
        """In stepped episodes, roughly, to weigh cells in the progress."""
        return min(self.record.episodes, STEPPED_EPISODES) if self.record.leaps else self.record.episodes


def batch_size(own: range, stages: Settings | None, left: int) -> int:
    """The seeds to make room for. A stage's `left` get one of few sizes, as a large problem compiles each."""
    if stages is None:
        return max(len(own), 1)
    sizes = (_BATCH * _BATCH_GROWTH**power for power in range(left.bit_length() + 1))
    return min(next(size for size in sizes if size >= left), max(stages.choosing, stages.most_seeds))


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A checked spec. `print(schedule)` lists its cells, which of them are stored, and what they need."""

    manifest: Manifest  # as a new folder would get it
    jobs: list[Job]  # one for each cell
    seeds: range  # those of every cell. Tuning or a goal adds more to some.
    own_seeds: range  # this process's share
    retired: tuple[str, ...] = ()  # the stored cells that the spec would retire, each with the reason
    _stages: Settings | None = None  # the spec's, if further seeds follow from the results

    def _first_stage(self) -> "Schedule":
        """Only the seeds that every cell runs."""
        return dataclasses.replace(self, _stages=None)

    def _require_room(self, folder: Path) -> None:
        needed = 0
        for job in self.jobs:
            job.require_room()
            needed += (len(self.seeds) - (job.finished or 0)) * job.simulation.result_bytes_per_seed
        free = shutil.disk_usage(next(x for x in (folder, *folder.absolute().parents) if x.exists())).free
        if needed > free:
            raise StudyError(
                f"The disk is too full: the study needs about {megabytes(needed)} more, and {folder} has "
                f"{megabytes(free)} free. Free some space, or ask for fewer seeds or checkpoints."
            )

    def _announcement(self, *, needs: bool = False) -> str:
        """The device, and the cells if the folder has a study already, or if their `needs` are wanted."""
        lines = [self.manifest.environments[0].describe(self.manifest.dtype)]
        listed = needs or self.retired or any(job.finished is not None for job in self.jobs)
        for index, job in enumerate(self.jobs if listed else ()):
            status = "new" if job.finished is None else f"has {job.finished:,} of its seeds"
            status = "finished" if job.finished == len(self.seeds) else status
            details = f"\n    {status}; {_needs(job)}" if needs else f": {status}"
            lines.append(f"Cell {index}: {job.record.title}{details}")
        return "\n".join(lines + [f"Kept on disk, and left out of reports: {each}" for each in self.retired])

    def __str__(self) -> str:
        memory = max(job.memory_bytes for job in self.jobs)
        disk = len(self.seeds) * sum(job.simulation.result_bytes_per_seed for job in self.jobs)
        later = f" {_later_seeds(self._stages)}." if self._stages else ""
        return (
            f"{self._announcement(needs=True)}\n"
            f"Cells: {len(self.jobs):,}, each with seeds {ranges.describe([self.seeds])}.{later}\n"
            f"Memory: about {megabytes(memory)} for the seeds that run at once, on top of JAX and the "
            f"problem.\nDisk: about {megabytes(disk)}."
        )


def _needs(job: Job) -> str:
    text = f"{job.record.engine}, in chunks of {job.chunk_size:,} seeds, {megabytes(job.memory_bytes)}"
    if "value_bound" in (learner := job.record.learner).derived:
        text += f", value_bound = {learner.parameters['value_bound']:g} from the true B*"
    return text


def _later_seeds(stages: Settings) -> str:
    goal, most, kind = stages.goal, stages.most_seeds, "best" if stages.tune else "worst"
    text = f"Each learner's {kind} cell then gets {'up to ' if goal else ''}{most:,} fresh seeds"
    text = text if stages.choosing else f"Each then gets up to {most:,} in all"
    return f"{text}, until its mean {goal.metric} is within {100 * goal.within:g}%" if goal else text


def megabytes(count: int) -> str:
    return f"{max(count / 1e6, 0.1):,.1f} MB"
