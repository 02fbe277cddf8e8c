"""Random numbers as a pure function of (seed number, that seed's step count).

So a seed does not depend on its batch, its device or its float type, and steps that are simulated ahead
and thrown away are drawn again unchanged. The cipher is Threefry-2x32, as in `jax.random`. It is written
out because JAX lowers its own to a loop on CPU, which XLA cannot fuse.
"""

import jax
import jax.numpy as jnp

from levis_jax.arrays import Array

STEP, START, LEARNER = range(3)  # the streams of one seed
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))


def words(seed: Array, stream: int, step: Array) -> tuple[Array, Array]:
    """Two uint32 for each seed and step: the counter (step, 0) under the key (seed, stream)."""
    keys = [seed, jnp.uint32(stream), seed ^ jnp.uint32(stream ^ 0x1BD11BDA)]
    left, right = step.astype(jnp.uint32) + keys[0], keys[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = ((right << bits) | (right >> (32 - bits))) ^ left
        left, right = left + keys[group % 3], right + keys[(group + 1) % 3] + jnp.uint32(group)
    return left, right


def learner_key(seed: Array, step: Array) -> Array:
    """The key that a learner gets when it plans after `step` steps."""
    return jax.random.wrap_key_data(jnp.stack(words(seed, LEARNER, step)), impl="threefry2x32")
