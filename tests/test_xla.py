"""Each workaround's symptom, on the XLA that is installed. A failure means that one can be retired."""

import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import levis_jax as lj
from levis_jax._numerics import xla
from levis_jax.simulation.programs.copies import copied_tables, step_text
from levis_jax.simulation.programs.setup import set_up

CPU = jax.devices("cpu")[0]
pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the workarounds are for CPUs")


def compiled(function, *shapes, without=(), **options):
    with xla.compiling_for("cpu", without=without):
        arguments = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        return jax.jit(lambda *x: function(*x)).lower(*arguments).compile(options).as_text()


def test_fused_reductions():
    def library(without):
        return "ynn_fusion" in compiled(lambda x: xla.total(jnp.sin(x) * x), (4, 8192), without=without)

    assert library(["fused_reductions"]) and not library([])


def small_in_large(small, large):
    shared = xla.computed_once(small * small + small)
    return large * shared + 1


def recomputes(text):
    """Whether the small sum sits in the same fused loop as the large product."""
    return len(re.findall(r" fusion\(", text)) == 1


def test_barriers_and_the_options_that_keep_them():
    shapes, options = ((64,), (512, 64)), xla.accepted(CPU, xla.compiler_options())
    assert recomputes(compiled(small_in_large, *shapes, without=["barriers"], **options))
    assert not recomputes(compiled(small_in_large, *shapes, **options))
    assert recomputes(compiled(small_in_large, *shapes)) == xla.needed("kept_barriers")


@pytest.mark.skipif(not xla.needed("few_modules"), reason="this XLA does not split its code by that option")
def test_few_modules(tmp_path):
    def chain(x):
        for power in range(2, 42):
            x = jax.lax.optimization_barrier(jnp.roll(x, power) ** power)
        return x

    def modules(name, options):
        compiled(chain, (64,), xla_dump_to=str(tmp_path / name), **options)
        return len(list((tmp_path / name).glob("*.o")))

    options = xla.accepted(CPU, xla.compiler_options())
    default = options | {"xla_cpu_parallel_codegen_split_count": 32}
    assert modules("default", default) >= 32
    assert 1 <= modules("ours", options) <= min(os.cpu_count(), 32) + 1


def test_quick_emitters():
    """The newer emitters wrap even a lone operation in a fusion."""
    options = xla.accepted(CPU, xla.compiler_options(brief=True))
    assert ("xla_cpu_use_fusion_emitters" in options) == xla.needed("quick_emitters")
    assert xla.accepts(CPU, "xla_cpu_use_fusion_emitters", True) == xla.needed("quick_emitters")
    if xla.needed("quick_emitters"):
        assert " fusion(" in compiled(jnp.sin, (64,), **options | {"xla_cpu_use_fusion_emitters": True})
        assert " fusion(" not in compiled(jnp.sin, (64,), **options)


@pytest.mark.slow
def test_the_workarounds_for_a_loop_over_single_numbers():
    ssp = lj.instances.gridworld(rows=17, columns=19, features="tabular")

    def symptoms(*without):
        with xla.compiling_for("cpu", without=without):
            setup = set_up(ssp, lj.RealTimeBetting(), 1, None, None)
            return " while(" in step_text(setup).partition("ENTRY")[2], bool(copied_tables(setup))

    assert symptoms() == (False, False)
    if jax.__version_info__ < (0, 11):  # later ones manage this learner by themselves
        assert symptoms("one_kernel")[0]
        assert symptoms("writes_in_place", "separate_accesses")[1]  # here, either is enough


def test_an_option_that_xla_has_dropped_is_left_out(monkeypatch):
    assert not xla.accepts(CPU, "xla_cpu_no_such_option", 1)
    real = xla.accepts
    monkeypatch.setattr(xla, "accepts", lambda device, name, value: real(device, f"{name}_gone", value))
    assert xla.compiler_options() and xla.accepted(CPU, xla.compiler_options()) == {}
    assert not lj.simulate(lj.instances.hard(d=2), lj.UniformRandom(), episodes=10).status.any()


def test_other_platforms_get_their_own_and_the_same_numbers():
    x = np.random.default_rng(0).normal(size=(32, 5))

    def reductions(x):
        return xla.total(x), xla.least(x), xla.least(x[:3]), xla.first_least(x[:9]), xla.count_true(x > 0)

    with xla.compiling_for("gpu"):
        assert {xla.WORKAROUNDS[name].platform for name in filter(xla.needed, xla.WORKAROUNDS)} == {"gpu"}
        assert dict(xla.compiler_options()) == {"xla_gpu_enable_triton_gemm": False}
        assert "barrier" not in str(jax.make_jaxpr(reductions)(x))
        plain = jax.jit(reductions)(x)
    assert "barrier" in str(jax.make_jaxpr(reductions)(x))
    expected = x.sum(0), x.min(0), x[:3].min(0), x[:9].argmin(0), (x > 0).sum(0)
    for found in (plain, jax.jit(reductions)(x)):
        jax.tree.map(np.testing.assert_allclose, found, expected)


def test_why_two_algorithms_are_written_out():
    assert " while(" in compiled(lambda x: jax.random.bits(jax.random.key(x.astype(int)), (64,)), ())
    assert "lapack" in compiled(jnp.linalg.cholesky, (8, 4, 4))
