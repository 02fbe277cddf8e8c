"""The subcommand that finds out what a run would use, and whether it gives the CPU's results."""

import os
import shutil
import subprocess
import time
from importlib import metadata

import jax
import numpy as np
from typer import echo

from levis_jax import study
from levis_jax._compilation import store
from levis_jax._host.errors import StudyError
from levis_jax.instances import hard
from levis_jax.learners import Levis
from levis_jax.limits import GIB
from levis_jax.simulation import Runs, simulate
from levis_jax.simulation.running.chunks import device_memory
from levis_jax.study.running.devices import default_dtype, environment

SEEDS, EPISODES = 16, 2000


def doctor() -> None:
    """Say which device and float type a run would use, and check a few seeds there against the CPU."""
    study.configure(jax_cache=False)
    try:
        devices = jax.local_devices()
    except (RuntimeError, AssertionError) as error:
        raise StudyError(" ".join([f"JAX cannot start. {error}", *_reasons()])) from error
    platform, dtype = devices[0].platform, default_dtype(devices)
    echo(f"A study would use: {environment(devices).describe(dtype)}")
    echo(f"lj.simulate would use {jax.dtypes.canonicalize_dtype(float)}, unless you set jax_enable_x64.")
    echo(f"Compiled programs are kept in {kept}." if (kept := store.folder()) else "No program is kept.")
    if (free := device_memory(devices)) is not None:
        echo(f"JAX may take {free / GIB:,.1f} GiB of device memory.")
    if platform == "cpu" and (cards := _cards()):
        echo(f"JAX does not use the GPU that this machine has. nvidia-smi says: {cards}")
        for reason in _reasons():
            echo(f"  {reason}")
    elif platform == "cpu":
        echo("No NVIDIA GPU was found: nvidia-smi is not on the path.")
    try:
        cpu = jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise StudyError("There is no CPU to compare with. Add cpu to JAX_PLATFORMS, or unset it.") from error

    echo(f"Compiling and running {SEEDS} seeds of {EPISODES:,} episodes, twice.")
    found = []
    for engine, chosen in (("steps", devices[:1]), ("plain", cpu[:1])):
        began = time.monotonic()
        with jax.enable_x64(dtype == "float64"):
            runs = simulate(hard(), Levis(3.0), episodes=EPISODES, seeds=SEEDS, engine=engine, devices=chosen)
        mean, seconds = runs.gap_regret[:, -1].mean(), time.monotonic() - began
        echo(f"  {engine} on {chosen[0].device_kind}: mean gap regret {mean:,.3f}, in {seconds:.0f} s")
        found.append(runs)
    echo(_compare(*found, exactly=dtype == "float64"))


def _compare(ours: Runs, reference: Runs, *, exactly: bool) -> str:
    """In float32, rounding can part two runs of one seed, so only their means must agree."""
    same = (ours.steps == reference.steps) & (ours.epochs == reference.epochs)
    same &= np.isclose(ours.gap_regret, reference.gap_regret, rtol=1e-9 if exactly else 1e-4).all(axis=1)
    difference = ours.gap_regret[:, -1] - reference.gap_regret[:, -1]
    close = abs(difference.mean()) <= 4 * difference.std(ddof=1) / len(same) ** 0.5
    summary = f"{same.sum()} of {len(same)} seeds have the same steps, epochs and regret."
    if ours.status.any() or not (same.all() or (close and not exactly)):
        failed = np.count_nonzero(ours.status)
        raise StudyError(f"The runs DIFFER: {summary} {failed} are not OK. Do not trust this set-up.")
    return f"The runs agree: {summary}"


def _cards() -> str:
    """What the NVIDIA driver lists, or its complaint. Empty if it is not installed."""
    if not (program := shutil.which("nvidia-smi")):
        return ""
    query = [program, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=30, check=False)
    except subprocess.TimeoutExpired:
        return "nothing within 30 s"
    return "; ".join((done.stdout + done.stderr).strip().splitlines()) or "nothing"


def _reasons() -> list[str]:
    """Why JAX has no GPU."""
    reasons, platforms = [], jax.config.values["jax_platforms"]
    if platforms and platforms.split(",")[0] not in ("cuda", "gpu"):
        reasons.append(f"JAX_PLATFORMS is {platforms!r}. Unset it.")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        reasons.append(f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides every card. Unset it.")
    plugins, jaxlib = _plugins(), metadata.version("jaxlib")
    if not plugins:
        reasons.append('The CUDA build of JAX is not installed. Run: pip install "jax[cuda13]"')
    reasons += [
        f'{name} is {version}, but jaxlib is {jaxlib}. Run: pip install "jax[cuda13]=={jaxlib}"'
        for name, version in plugins.items()
        if version != jaxlib
    ]
    return reasons or [
        "The CUDA build of JAX is installed and did not start: see its own message above. Check that the "
        "driver is new enough for it, and that LD_LIBRARY_PATH holds no other CUDA libraries."
    ]


def _plugins() -> dict[str, str]:
    found = (each.dist for each in metadata.entry_points(group="jax_plugins") if "cuda" in each.name)
    return {each.name: each.version for each in found if each}
