import jax
import pytest

jax.config.update("jax_enable_x64", True)


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile every test as users' programs are")


@pytest.fixture(autouse=True)
def surroundings(request, monkeypatch):
    """Most of the suite's time is compilation, so only marked tests pay for LLVM's optimisations."""
    quick = not (request.config.getoption("optimised") or request.node.get_closest_marker("optimised"))
    jax.config.update("jax_disable_most_optimizations", quick)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(int(quick)))
    monkeypatch.setenv("COLUMNS", "120")


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield
