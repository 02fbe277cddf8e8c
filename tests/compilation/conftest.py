import collections

import jax
import pytest

from levis_jax._compilation import executables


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


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for a process that holds no program."""
    monkeypatch.setenv("LEVIS_JAX_CACHE", str(tmp_path / "cache"))
    executables.forget()
    return tmp_path / "cache"
