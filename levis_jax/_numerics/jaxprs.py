"""Two rewrites that bring a loop over single numbers near the speed of C on a CPU."""

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.extend.core as core
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

from levis_jax._numerics import xla
from levis_jax._numerics.arrays import Array, T

SMALL = 256  # numbers in an array that one pass of a loop computes
# What XLA can put in one kernel. JAX 0.10 crashes if it is told to do that with anything else.
_TABLES = {"gather", "dynamic_slice", "dynamic_update_slice", "scatter", "scatter-add", "scatter-max"}
_TABLES |= {"scatter-min", "scatter-mul", "scatter-sub"}
_CONTROL = {"jit", "while", "cond", "scan", "closed_call", "custom_jvp_call", "custom_vmap_call"}
_OTHERS = set(
    """abs add and argmax argmin bitcast_convert_type broadcast_in_dim ceil clamp clz concatenate
    convert_element_type copy cos cumsum div eq erf erf_inv exp exp2 expm1 floor ge gt integer_pow iota
    is_finite le log log1p logistic lt max min mul ne neg nextafter not optimization_barrier or pad
    population_count pow random_bits random_fold_in random_split random_unwrap random_wrap reduce reduce_and
    reduce_max reduce_min reduce_or reduce_prod reduce_sum rem reshape rev round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin slice
    split sqrt square squeeze stack stop_gradient sub tanh transpose unstack xor""".split()  # noqa: SIM905
)


def in_one_kernel(loop: Callable[[T], T], first: T) -> T:
    """`loop(first)`, as one kernel if it only reads and writes single entries and rows of its tables."""
    closed, results = jax.make_jaxpr(loop, return_shape=True)(first)
    if not (xla.needed("one_kernel") and _fits(closed.jaxpr)):
        leaves = jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *jax.tree.leaves(first))
    else:
        # Two calls, since JAX 0.10 crashes if the outer one has an argument that nothing in it uses.
        inner = functools.partial(_call, functools.partial(_evaluated, closed))
        leaves = jax.jit(inner)(*jax.tree.leaves(first))
        leaves = set_xla_metadata(leaves, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(results), leaves)


def _evaluated(closed: Any, *arguments: Array) -> list[Array]:
    """A jaxpr's results. A table is written as late as can be, and visibly after all that reads it."""
    jaxpr, seen = closed.jaxpr, collections.defaultdict[Any, list[Array]](list)
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*closed.consts, *arguments), strict=True))

    def read(variables: Any) -> list[Any]:
        return [jnp.asarray(x.val, x.aval.dtype) if _is_literal(x) else known[x] for x in variables]

    waiting = list(jaxpr.eqns)
    while waiting:
        ready = (each for each in waiting if all(x in known for x in _variables(each.invars)))
        equation = min(ready, key=lambda each: bool(_tables(each.outvars)))
        waiting.remove(equation)
        values, tables = read(equation.invars), _tables(equation.invars)
        if _tables(equation.outvars):
            values = _after([x for table in tables for x in seen[table]], values)
        results = _applied(equation, values)
        known.update(zip(equation.outvars, results, strict=True))
        for table in tables:
            seen[table] += [x for x in results if _is_number(x)][:1]
    return read(jaxpr.outvars)


def _is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def _variables(atoms: Any) -> list[Any]:
    return [x for x in atoms if not _is_literal(x)]


def _tables(atoms: Any) -> list[Any]:
    return [x for x in _variables(atoms) if x.aval.size > SMALL]


def _is_number(x: Array) -> bool:
    return 0 < x.size <= SMALL and not jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)


def _after(earlier: list[Array], values: list[Array]) -> list[Array]:
    """`values`, with a 0 added to their first index. XLA cannot see that it is 0, but LLVM can."""
    indices = [i for i, x in enumerate(values) if _is_number(x) and jnp.issubdtype(x.dtype, jnp.integer)]
    if not earlier or not indices:
        return values

    def never(false: Array, *earlier: Array) -> Array:
        return false & functools.reduce(operator.and_, (x.ravel()[0] > 0 for x in earlier))

    zero = _separately(never, jnp.bool(False), *earlier)
    return [x + zero if i == indices[0] else x for i, x in enumerate(values)]


def _separately(function: Callable[..., Array], *values: Array) -> Array:
    return _call(function, *values) if xla.needed("separate_accesses") else function(*values)


def _call(function: Callable[..., T], *values: Array) -> T:
    """One that XLA keeps as a call."""
    return set_xla_metadata(jax.jit(function)(*values), inlineable="false")


def _applied(equation: Any, values: list[Any]) -> Any:
    primitive, params = equation.primitive, equation.params
    if primitive.name == "while":
        tests, shared = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        return jax.lax.while_loop(
            lambda carry: _evaluated(params["cond_jaxpr"], *values[:tests], *carry)[0],
            lambda carry: _evaluated(params["body_jaxpr"], *values[tests:shared], *carry),
            values[shared:],
        )
    if primitive.name == "cond":
        return _branched(params["branches"], values[0], values[1:])
    if primitive.name == "scan":
        closed = jax.make_jaxpr(functools.partial(_evaluated, params["jaxpr"]))(*params["jaxpr"].in_avals)
        params = params if closed.consts else params | {"jaxpr": closed}
    elif primitive.name in _CONTROL:
        return _evaluated(params.get("jaxpr") or params.get("call_jaxpr") or params["call"], *values)
    bound = functools.partial(primitive.bind, **params)
    if primitive.name in _TABLES and equation.invars[0].aval.size > SMALL:
        return [_separately(bound, *values)]
    return bound(*values) if primitive.multiple_results else [bound(*values)]


def _branched(branches: Any, chosen: Array, operands: list[Array]) -> list[Array]:
    """Each branch as a loop of one pass or none, which unlike a branch can write to a table in place."""
    sources: dict[int, int] = {}  # for an operand, the result that takes its place
    results = []
    for place, aval in enumerate(branches[0].out_avals):
        alike = (i for i, x in enumerate(operands) if (x.shape, x.dtype) == (aval.shape, aval.dtype))
        source = next((i for i in alike if i not in sources), None)
        results.append(jnp.zeros(aval.shape, aval.dtype) if source is None else operands[source])
        sources |= {} if source is None else {source: place}

    def taken(branch: Any, carry: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        given = [carry[1][sources[i]] if i in sources else x for i, x in enumerate(operands)]
        return jnp.bool(False), _evaluated(branch, *given)

    for number, branch in enumerate(branches):
        first = chosen == number, results
        results = jax.lax.while_loop(lambda carry: carry[0], functools.partial(taken, branch), first)[1]
    return results


def _fits(jaxpr: Any) -> bool:
    """Whether XLA can make one kernel of it, with the jaxprs that are nested in it."""
    nested = (inner for equation in jaxpr.eqns for inner in core.jaxprs_in_params(equation.params))
    return all(map(_is_small, jaxpr.eqns)) and all(map(_fits, nested))


def _is_small(equation: Any) -> bool:
    name, arrays = equation.primitive.name, (*equation.invars, *equation.outvars)
    if name.startswith("scatter") and name in _TABLES:  # with one index, it becomes an update of a slice
        return equation.invars[1].aval.ndim == 1 and equation.invars[2].aval.size <= SMALL
    if name in _TABLES:
        arrays = equation.invars[1:] if name == "dynamic_update_slice" else equation.outvars
    return name in _CONTROL or (name in _TABLES | _OTHERS and all(x.aval.size <= SMALL for x in arrays))


def split_off_draws(
    function: Callable[[Array, Any], Array], key: Array, rest: Any
) -> tuple[Callable[[Array], list[Array]], Callable[[list[Array], Any], Array]]:
    """`draw` and `finish`, with `finish(draw(key), rest) == function(key, rest)`.

    `draw` is all that follows from the key alone, so it can be done for many keys at once.
    """
    closed = jax.make_jaxpr(function)(key, rest)
    jaxpr, consts = closed.jaxpr, closed.consts
    (key_variable, *others), early, late = jaxpr.invars, [], []
    fixed, drawn = set(jaxpr.constvars), {key_variable}
    for equation in jaxpr.eqns:
        used = set(_variables(equation.invars))
        small = all(x.aval.size <= SMALL for x in equation.outvars)
        if used <= fixed and not equation.effects:
            fixed.update(equation.outvars)
            early.append(equation)
            late.append(equation)
        elif used <= fixed | drawn and small and not equation.effects:
            drawn.update(equation.outvars)
            early.append(equation)
        else:
            late.append(equation)
    needed = (x for part in (*(each.invars for each in late), jaxpr.outvars) for x in part)
    handed = list(dict.fromkeys(x for x in _variables(needed) if x in drawn))

    def part(inputs: list[Any], body: list[Any], outputs: list[Any], values: list[Any]) -> list[Array]:
        return jax.core.eval_jaxpr(jaxpr.replace(invars=inputs, eqns=body, outvars=outputs), consts, *values)

    return (
        lambda key: part([key_variable], early, handed, [key]),
        lambda draws, rest: part(handed + others, late, jaxpr.outvars, draws + jax.tree.leaves(rest))[0],
    )
