"""A short use of the installed wheel. `make test-wheel` runs it on the newest Python, with -W error."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import levis_jax as lj
from levis_jax import study


def main():
    assert Path(sys.prefix) in Path(lj.__file__).parents, "this is the checkout, not the wheel"
    jax.config.update("jax_enable_x64", True)
    ssp, learner = lj.instances.hard(), lj.Levis(value_bound=3.0)
    runs = lj.simulate(ssp, learner, episodes=100, seeds=8)
    assert not runs.status.any() and runs.covered.all() and runs.optimistic.all()
    np.testing.assert_allclose(lj.plan(ssp.model, ssp.theta).value, [3, 0], atol=1e-8)
    leapt = lj.simulate(ssp, lj.UniformRandom(), episodes=10**9, seeds=2)
    np.testing.assert_allclose(leapt.gap_regret[:, -1], 10**9, rtol=1e-3)

    # Another process, which must find the program that this one kept, and get the same runs.
    kept = set(Path("programs").glob("*/*"))
    Path("spec.toml").write_text('episodes = 100\nseeds = 8\nproblem.name = "hard"\nlearner.name = "levis"\n')
    subprocess.run([sys.executable, "-W", "error", "-m", "levis_jax", "run", "spec.toml"], check=True)
    np.testing.assert_array_equal(study.load("results/spec").cell().runs.regret, runs.regret)
    assert kept and kept == set(Path("programs").glob("*/*"))
    print(f"The wheel works on Python {sys.version.split()[0]} with JAX {jax.__version__}.")


if __name__ == "__main__":
    main()
