import pytest

from levis_jax._compilation import executables


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for a process that holds no program."""
    monkeypatch.setenv("LEVIS_JAX_CACHE", str(tmp_path / "cache"))
    executables.forget()
    return tmp_path / "cache"
