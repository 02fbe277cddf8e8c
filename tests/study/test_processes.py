"""The real command under signals, on several devices, and as two processes on loopback."""

import os
import random
import signal
import socket
import time

import pytest

import levis_jax as lj
from levis_jax.study import run
from tests.study.support import LONG, assert_same_study, command, interrupt

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
PATIENCE = 600
SPEC = """\
episodes = 1_000_000
seeds = 7
problem = { name = "hard", d = 3 }
learner = [{ name = "uniform_random" }]
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("processes")
    (home / "spec.toml").write_text(SPEC)
    run(home / "spec.toml", out=home / "whole", chunk_size=4)
    return home


@pytest.fixture
def start(home):
    started = []

    def start(out, *flags, spec="spec.toml"):
        started.append(
            command("run", spec, "--out", out, "--no-figures", *flags, cache=home / "xla", cwd=home)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process, code=0):
    output, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == code, output
    assert "Traceback" not in output
    return output


def wait_for_a_new_file(folder, process):
    def files():
        return {(entry.name, entry.inode()) for cell in folder.glob("cells/*") for entry in os.scandir(cell)}

    before = files()
    for _ in range(PATIENCE * 500):
        if any(name.endswith(".npz") for name, _ in files() - before):
            return
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.002)
    pytest.fail("the study wrote nothing")


@pytest.mark.slow
def test_a_study_survives_signals(home, start):
    flags = ("--devices", 1, "--chunk-size", 4, "--save-every", 0)
    moments = random.Random(0)
    for number in (signal.SIGKILL, signal.SIGKILL, signal.SIGINT):
        process = start("killed", *flags)
        wait_for_a_new_file(home / "killed", process)
        time.sleep(moments.uniform(0, 0.005))
        process.send_signal(number)
        if number == signal.SIGKILL:
            finish(process, -number)
        else:
            assert "run the same command again" in finish(process, 128 + number)
        assert not lj.load(home / "killed").complete
    run(home / "spec.toml", out=home / "killed", chunk_size=4)
    assert_same_study(home / "whole", home / "killed")
    assert all(path.name.startswith("runs-") for path in home.glob("killed/cells/*/*"))


@pytest.mark.slow
def test_levis_resumes_on_four_devices(home, start):
    (home / "levis.toml").write_text(
        "episodes = 20_000\nseeds = 6\nproblem = { name = 'hard', d = 3 }\n"
        "learner = { name = 'levis', value_bound = 3 }"
    )
    interrupt(LONG, home / "four")
    output = finish(start("four", "--devices", 4, spec="levis.toml"))
    assert "Device: 4 × cpu" in output
    assert "Warning" not in output
    assert_same_study(run(LONG, out=home / "one").folder, home / "four")


@pytest.mark.slow
def test_two_processes_share_the_seeds(home, start):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ("--devices", 1, "--distributed", "--coordinator", address, "--processes", 2, "--process-id")
    first, second = map(finish, [start("shared", *flags, index) for index in range(2)])
    assert "in each of 2 processes" in first
    assert "PARTIAL" not in first
    assert "Mean regret" not in second
    assert_same_study(home / "whole", home / "shared")
