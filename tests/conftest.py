"""Most of the suite's time is compilation, so a run compiles either every test quickly or every test fully.

The setting is not in the key of JAX's caches, so it cannot change within a process. The workers share the
package's cache, in build/, so that each program is compiled once.
"""

import collections
import gc
import os

import jax
import jaxlib.version
import pytest

from levis_jax._host import machine

jax.config.update("jax_enable_x64", True)
# Tracing is quicker without source locations, and with fewer collections.
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 50, 100)


def pytest_addoption(parser):
    parser.addoption(
        "--optimised", action="store_true", help="compile as users' programs are, and run every test"
    )
    parser.addoption("--slow", action="store_true", help="add the slow tests, compiled quickly")


def pytest_configure(config):
    os.environ.setdefault("LEVIS_JAX_CACHE", str(config.rootpath / "build/test-programs"))
    quick = not config.getoption("optimised")
    jax.config.update("jax_disable_most_optimizations", quick)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(int(quick))
    if quick:
        flags = "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true"
        os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
    if quick and jaxlib.version.__version_info__ < (0, 11):
        # Its older code generator compiles three times as quickly.
        os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {os.environ.get('XLA_FLAGS', '')}"


def pytest_collection_modifyitems(config, items):
    if not config.getoption("optimised"):
        marks = ["optimised"] if config.getoption("slow") else ["optimised", "slow"]
        left_out = dict.fromkeys(item for item in items if any(map(item.get_closest_marker, marks)))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")


@pytest.fixture(autouse=True)
def frozen_heap():
    """Each run of a user's learner searches the heap for generators. This hides what earlier tests left."""
    if machine.short_of_mappings():
        gc.unfreeze()  # so that old programs can be freed
    else:
        gc.collect()
        gc.freeze()


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture
def events():
    """The names of the functions that JAX has "traced" and "compiled" since the test last cleared this."""
    heard = collections.defaultdict(list)
    kinds = {"jaxpr_trace_duration": "traced", "backend_compile_duration": "compiled"}

    def listen(event, seconds, fun_name=None, **_):
        if kind := kinds.get(event.rpartition("/")[2]):
            heard[kind].append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield heard
    jax.monitoring.unregister_event_duration_listener(listen)
