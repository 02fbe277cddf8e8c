"""Random numbers as a pure function of (seed number, that seed's step count).

So a seed does not depend on its batch, its device or its float type, and steps that are simulated ahead
and thrown away are drawn again unchanged.
"""

import jax
import jax.numpy as jnp
import numpy as np

from levis_jax._numerics.arrays import Array, Data, invert, take
from levis_jax._numerics.threefry import threefry
from levis_jax.simulation.core.world import World

STEP, START, LEARNER, LEAP, ACTION, CHECK = range(6)  # the streams of one seed


def words(seed: Array, stream: int, step: Array) -> tuple[Array, Array]:
    """Two uint32 for each seed and step: the step's low and high words under the key (seed, stream)."""
    high = (step >> 32).astype(jnp.uint32) if step.dtype.itemsize == 8 else jnp.uint32(0)
    return _capped(stream, *threefry((seed, jnp.uint32(stream)), (step.astype(jnp.uint32), high)))


def host_words(seed: int, stream: int, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`words` in NumPy, for `count` steps from the `first`, which are under 2³²."""
    steps = np.arange(first, first + count).astype(np.uint32)
    key = np.array([seed], np.uint32), np.array([stream], np.uint32)
    return _capped(stream, *threefry(key, (steps, np.uint32(0))))


def _capped(stream: int, first: Data, second: Data) -> tuple[Data, Data]:
    """No threshold exceeds 2³² - 1, so that word would choose a last slot even if its probability is 0."""
    return first.clip(max=np.uint32(2**32 - 2)) if stream == STEP else first, second


def host_starts(world: World, seed: int, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`start_index` and `empty_episodes` likewise, in the world of one seed."""
    if len(world.start_index) == 1 and world.empty_threshold is None:
        return np.full(count, world.start_index[0]), np.zeros(count, int)
    for_start, for_empty = host_words(seed, START, first, count)
    empty = np.zeros(1) if world.empty_threshold is None else world.empty_threshold
    slot = np.searchsorted(world.start_threshold[:-1], for_start, side="right")
    return world.start_index[slot], np.searchsorted(empty[:-1], for_empty, side="right")


def learner_key(seed: Array, step: Array) -> Array:
    """The key that a learner gets when it plans after `step` steps."""
    return jax.random.wrap_key_data(jnp.stack(words(seed, LEARNER, step)), impl="threefry2x32")


def action_key(seed: Array, step: Array) -> Array:
    """The key that a `StepLearner` gets when it acts after `step` steps."""
    return jax.random.wrap_key_data(jnp.stack(words(seed, ACTION, step)), impl="threefry2x32")


def start_index(world: World, seed: Array, step: Array) -> Array:
    """Where the episode that begins after `step` steps starts."""
    word, first = words(seed, START, step)[0], world.row_offset(world.start_index, seed)
    slot = invert(
        lambda i: take(world.start_threshold, first + i), len(world.start_index) // world.problems, word
    )
    return take(world.start_index, first + slot)


def empty_episodes(world: World, seed: Array, step: Array) -> Data:
    """How many episodes start at a goal, and end at once, before the one that begins after `step` steps."""
    if (table := world.empty_threshold) is None:
        return 0
    word, first = words(seed, START, step)[1], world.row_offset(table, seed)
    return invert(lambda i: take(table, first + i), len(table) // world.problems, word).astype(step.dtype)
