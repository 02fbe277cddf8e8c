"""A learner that acts and learns at every step."""

from typing import Any

import jax
import jax.numpy as jnp

from levis_jax._numerics.arrays import Array
from levis_jax._numerics.xla import SHORT
from levis_jax.learners.protocol import Epoch, Learner
from levis_jax.problems import Model


class StepLearner(Learner):
    """The base class. Its parameters, `check` and `declare` are those of a `Learner`, and it cannot leap.

    Write to a table with `table.at[index].set(...)`, and the simulator changes it in place. A step then
    costs the same however many states there are.
    """

    _uses_features = False

    def __init_subclass__(cls, *, hidden_costs: bool = False, jit: bool | None = None) -> None:
        super().__init_subclass__(hidden_costs=hidden_costs, jit=jit)

    def start(self, model: Model, key: Any) -> Any:
        """The memory before any step: a pytree, which keeps its shapes and types."""
        raise NotImplementedError(f"{type(self).__name__} must define start(model, key).")

    def act(self, model: Model, memory: Any, state: Any, key: Any) -> Any:
        """The number of an available action. `key` is new at each step."""
        raise NotImplementedError(f"{type(self).__name__} must define act(model, memory, state, key).")

    def observe(self, model: Model, memory: Any, state: Any, action: Any, next_state: Any, cost: Any) -> Any:
        """The memory after a step. If `next_state` is a goal, the next step begins a new episode."""
        raise NotImplementedError(
            f"{type(self).__name__} must define observe(model, memory, state, action, next_state, cost)."
        )

    def observe_costs(self, model: Model, memory: Any, table: Any) -> Any:
        """Under full feedback, the memory once an episode has ended and its costs table[S, A] are shown."""
        return memory

    def summary(self, model: Model, memory: Any) -> Epoch:
        """What to record at a checkpoint: any of a `policy`, a `value`, a `status` and `info`.

        It steers nothing, and may take time in proportion to the number of states.
        """
        return Epoch(None)


def random_words(key: Array) -> tuple[Array, Array]:
    """The two uint32 of a step's key, which are random already."""
    first, second = jax.random.key_data(key)
    return first, second


def row_least(row: Array) -> Array:
    """The least of row[A]. One seed waits for each comparison in turn, so a tree is quicker than a chain."""
    if len(row) > SHORT:
        return row.min()
    level = list(jnp.unstack(row))
    while len(level) > 1:
        first, second, *rest = level
        level = [*rest, jax.lax.select(second < first, second, first)]
    return level[0]


def one_of(flags: Array, word: Array) -> Array:
    """The index of one of flags[A] that is set, chosen by a random uint32."""

    def drawn() -> Array:
        rank = jnp.cumsum(flags, dtype=jnp.uint32)
        return jnp.sum(rank <= word % jnp.maximum(rank[-1], 1), dtype=jnp.int32)

    if len(flags) > SHORT:
        return drawn()
    bits = sum((jnp.int32(flag) << i for i, flag in enumerate(jnp.unstack(flags))), jnp.int32(0))
    return jax.lax.cond(bits & (bits - 1) == 0, lambda: 31 - jax.lax.clz(bits), drawn)
