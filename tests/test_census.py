"""The census's arithmetic, on a program that is counted by hand. `make gpu-check` runs it on real ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.census import hlo, trips

PROGRAM = """
%lookup (table: f64[1000], at: s32[10]) -> f64[10] {
  %table = f64[1000]{0} parameter(0)
  %at = s32[10]{0} parameter(1)
  %negated = f64[1000]{0} negate(%table)
  ROOT %found = f64[10]{0} gather(%negated, %at), offset_dims={}
}
%write (whole: f32[100,8], row: f32[1,8], i: s32[]) -> f32[100,8] {
  %whole = f32[100,8]{1,0} parameter(0)
  %row = f32[1,8]{1,0} parameter(1)
  %i = s32[] parameter(2)
  ROOT %new = f32[100,8]{1,0} dynamic-update-slice(%whole, %row, %i, %i)
}
%test (a: s32[]) -> pred[] {
  %a = s32[] parameter(0)
  ROOT %less = pred[] compare(%a, %a), direction=LT
}
%inner (b: s32[]) -> f32[100,8] {
  %b = s32[] parameter(0)
  ROOT %written = f32[100,8]{1,0} fusion(%b, %b, %b), kind=kLoop, calls=%write
}
%outer (c: s32[]) -> f64[10] {
  %c = s32[] parameter(0)
  %scan = s32[] while(%c), condition=%test, body=%inner, backend_config={"known_trip_count":{"n":"7"}}
  ROOT %looked = f64[10]{0} fusion(%c, %c), kind=kLoop, calls=%lookup
}
ENTRY %main (x: f64[1000]) -> f64[1000] {
  %x = f64[1000]{0} parameter(0)
  %loop = s32[] while(%x), condition=%test, body=%outer, metadata={op_name="site[a]/while/body/site[b]/while"}
  ROOT %copied = f64[1000]{0} copy(%x)
}
"""


def test_counts_by_hand():
    found = {each.name: each[2:] for each in hlo.kernels(hlo.parse(PROGRAM), {"a": 99, "b": 3})}
    assert found == {
        "copied": (1, 0, 16_000),
        "looked": (3, 0, 3 * (80 + 40 + 80)),
        "written": (21, 0, 21 * (32 + 4 + 32)),
        "loop": (0, 4, 0),
        "less": (4, 0, 4 * 5),
    }
    with pytest.raises(ValueError, match="No run has counted"):
        list(hlo.kernels(hlo.parse(PROGRAM.replace("site", "other")), {}))


def test_passes_are_those_of_the_slowest_lane():
    def outer(limit):
        def body(i):
            jax.lax.cond(jnp.int32(limit.size) > 1, lambda: 1, lambda: 0)
            return i + 1

        return jax.lax.while_loop(lambda i: i < limit, body, 0)

    sites = trips.Sites()
    with sites.named(counting=True):
        jax.jit(jax.vmap(outer))(np.array([2, 5, 3]))
        jax.effects_barrier()
    assert sites.passes() == {"test_census.outer 1": 5, "test_census.body 1": 0}
