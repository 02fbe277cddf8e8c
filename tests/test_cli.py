import subprocess
import sys
from pathlib import Path

import pandas
import pytest
import typer
from typer.testing import CliRunner

import levis_jax as lj
from levis_jax import study
from levis_jax.cli import app

ROOT = Path(__file__).parents[1]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run the command in this process, whose JAX is set up already."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "configure", lambda **_: None)

    def invoke(line, code=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return " ".join(result.output.split())

    return invoke


def test_figure_1_with_no_spec_and_no_folder(cli):
    output = cli("run --episodes 1e2 --seeds 4")
    folder = Path("results/figure1-100-episodes")
    for text in ("float64", "100.0%", "LEVIS 4", "Uniform random 4", "Optimal policy 4", "10–90% of seeds"):
        assert text in output
    assert sorted(path.name for path in folder.glob("figures/*")) == ["regret.pdf", "regret.png"]
    assert not lj.load(folder).cell(learner="Optimal policy").runs.gap_regret.any()


@pytest.mark.slow
def test_figure_1_to_a_trillion_episodes(cli):
    output = cli("run --episodes 1e12 --seeds 4")
    for text in (
        "1,000,000,000,000 episodes",
        "Mean gap_regret",
        "No seed was cut short",
        "gap_regret-log.png",
    ):
        assert text in output


def test_a_dry_run_of_the_example_writes_nothing(cli):
    cli("init")
    output = cli("run study.toml --dry-run --seeds 1_000_000")
    for text in (
        "Cell 4: Optimal policy",
        "value_bound = 3 from the true B*",
        "seeds 0:1000000",
        "Memory: about",
    ):
        assert text in output
    assert [path.name for path in Path().iterdir()] == ["study.toml"]


def test_from_a_job_array_to_a_table(cli):
    Path("a.toml").write_text(
        "episodes = 60\nseeds = 6\nproblem = { name = 'hard', d = 3 }\nlearner = { name = 'uniform_random' }"
    )
    for seeds in ("0:3", "3:6"):
        cli(f"run a.toml --seed-range {seeds} --no-figures")
    Path("a.toml").unlink()
    assert "seeds 0:6" in cli("merge results/a-seeds-0-3 results/a-seeds-3-6 --out all")
    assert "Mean gap_regret" in cli("report all --metric gap_regret --window 10:60")
    assert "regret-mean-band-log.pdf" in cli("plot all --band mean --log")
    cli("export all")
    final = pandas.read_csv("all/curves.csv").query("episode == 60")
    assert final["regret"].tolist() == pytest.approx(lj.load("all").cells[0].runs.regret[:, -1])
    assert "must end in .csv" in cli("export all --out all/manifest.json", 1)


def test_from_a_spreadsheet_to_a_paper(cli):
    Path("way.csv").write_text("from,action,to,p,cost\nin,walk,out,1,4\nin,run,out,0.5,1\nin,run,in,0.5,1\n")
    assert all(
        text in cli("solve way.csv") for text in ("V*(start) = 2 ", "T* = 2 ", "Goal: 'out'", "Betting")
    )
    top = "episodes = 60\nseeds = 6\nproblem = { file = 'way.csv' }\n"
    Path("a.toml").write_text(top + "learner = { name = 'uniform_random' }")
    assert cli("run a.toml --no-figures").count("Device:") == 1
    Path("a.toml").write_text(top + "learner = { name = 'optimal' }")
    assert "Kept on disk" in cli("run a.toml --dry-run")
    cli("run a.toml --no-figures")
    assert "Uniform random" in cli("prune results/a") and "Removed" in cli("prune results/a --remove")
    cli("table results/a --metric regret,steps --episodes 10,60 --out t.tex")
    assert "\\toprule" in Path("t.tex").read_text()
    assert "regret-one-column-caption.tex" in cli("plot results/a --size one-column")


def test_the_version_and_the_help(cli):
    assert cli("--version").startswith(f"levis-jax {lj.__version__}+")
    assert f"version: {lj.__version__}\n" in (ROOT / "CITATION.cff").read_text(encoding="utf-8")
    for name in typer.main.get_command(app).commands:
        assert "bool" not in cli(f"{name} --help").lower()


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("run --seeds 1e12", 1, "above the limit of 4,294,967,296"),
        ("run --episodes 1e14", 1, "above the limit of 10,000,000,000,000"),
        ("run --episodes 1e12 --engine steps", 1, "Stepping stops at 1,000,000,000"),
        ("run --episodes 1e12 --dtype float32", 1, "float64"),
        ("run --engine fast", 1, "auto, steps, plain, leaps"),
        ("run --seed-range 0:1e12", 1, "stop <= 4,294,967,296"),
        ("run --seed-range 5:5", 1, "start < stop"),
        ("run --seed-range 5", 2, "START:STOP"),
        ("run --seeds 1.5", 2, "not a whole number"),
        ("run --chunk-size 0", 1, "at least 1"),
        ("run --dtype float16", 1, "float32, float64"),
        ("run --processes 2", 1, "need --distributed"),
        ("run absent.toml", 1, "Cannot read the spec absent.toml"),
        ("report absent", 1, "no manifest.json"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(cli, line, code, message):
    assert message in cli(line, code)
    assert not list(Path().iterdir())


def test_importing_is_light_and_configure_sets_jax_up(tmp_path):
    script = """
import sys, jax
before = dict(jax.config.values)
import levis_jax.study
assert "typer" not in sys.modules
import levis_jax.cli
single = "clarabel gymnasium joblib matplotlib networkx pandas pylatexenc rich stormpy xarray"
assert not (loaded := set(single.split()) & set(sys.modules)), loaded
assert before.items() <= jax.config.values.items()
levis_jax.study.running.devices.usable_cores = lambda: 3
levis_jax.study.configure()
assert len(jax.devices("cpu")) == 3
assert "levis-jax" in jax.config.jax_compilation_cache_dir
"""
    environment = {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, check=True, timeout=600)
