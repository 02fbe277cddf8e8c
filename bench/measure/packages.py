"""Copies of the package, as it is and as other commits had it, for processes to import."""

import compileall
import io
import shutil
import subprocess
import tarfile
from pathlib import Path

from bench.runner import ROOT
from bench.sizes import Sizes


def packages(sizes: Sizes, scratch: Path) -> dict[str, Path]:
    """The folder for each commit of `beside`, after our own under ""."""
    others = {commit: _archived(commit, scratch / f"at-{i}") for i, commit in enumerate(sizes.beside)}
    return {"": _copied(scratch / "own")} | others


def _copied(folder: Path) -> Path:
    shutil.copytree(ROOT / "levis_jax", folder / "levis_jax", ignore=shutil.ignore_patterns("__pycache__"))
    return _installed(folder)


def _archived(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit, "levis_jax"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return _installed(folder)


def _installed(folder: Path) -> Path:
    """With its bytecode, as pip leaves a package."""
    compileall.compile_dir(folder, quiet=1)
    return folder
