"""Tables and figures that go into a paper as they are."""

import csv
import io
import itertools
import shutil
import subprocess

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from levis_jax import study
from levis_jax.study.analysis.markup import plus_minus
from tests.study.support import planted, spec

AWKWARD = "=R&D_1 50% $x$ #2 | {a} ~^\\ <b>"
NOISE = 100 * np.random.default_rng(0).random((6, 1)) * [1, 2]
WOBBLE = np.array([[1], [-1], [1], [-1], [1], [-1]])


def results(folder, *offsets, labels=("Ours", AWKWARD, "Third"), **fields):
    learners = [
        {"name": "fixed_policy", "policy": [index, 0], "label": label}
        for index, label in enumerate(labels[: len(offsets)])
    ]
    learners[0]["math_label"] = r"$\hat\theta$-greedy"
    given = [{"regret": NOISE + offset} for offset in offsets]
    return planted(folder, spec(learner=learners, checkpoints=[10, 60]), [*given[:-1], given[-1] | fields])


@pytest.mark.parametrize(
    ("mean", "half", "text"),
    [
        (31002.4, 323.1, "31,002 ± 323"),
        (12.3456, 0.0996, "12.35 ± 0.10"),
        (-0.5, 1.26, "−0.5 ± 1.3"),
        (3.964e11, 3.1e10, "(3.96 ± 0.31)×10¹¹"),
        (0.0, 0.0, "0"),
    ],
)
def test_digits_follow_the_interval(mean, half, text):
    assert plus_minus(mean, half) == text


def test_the_csv_has_students_interval_and_labels_that_are_no_formulas(tmp_path):
    text = study.table(results(tmp_path, 0, 5), format="csv", episodes=[10, 60])
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["learner"] for row in rows[::2]] == ["Ours", f"'{AWKWARD}"]
    for row, values in zip(rows, [*NOISE.T, *NOISE.T + 5], strict=True):
        expected = stats.t.interval(0.95, 5, values.mean(), stats.sem(values))
        assert (float(row["low"]), float(row["high"])) == pytest.approx(expected)


def test_bold_needs_a_paired_difference_from_every_other_learner(tmp_path):
    """The intervals of the means overlap in both studies."""
    clear = study.table(results(tmp_path / "clear", 0, 5 + WOBBLE, 9))
    close = study.table(results(tmp_path / "close", 0, 5 + 20 * WOBBLE, 9))
    assert ["**" in line for line in clear.splitlines()[2:5]] == [True, False, False]
    assert "**" not in close


def test_troubled_seeds_are_noted_in_tables_legends_and_captions(tmp_path):
    found = results(tmp_path, 0, 5, unconverged_epochs=np.array([0, 0, 3, 1, 0, 0]))
    for format in ("markdown", "latex", "csv"):
        assert "2 unconverged" in study.table(found, format=format)
    figure = study.regret_figure(found, size="one-column")
    assert ["†" in text.get_text() for text in figure.legends[0].get_texts()] == [False, True]
    assert all(text in study.caption(figure) for text in ("6 seeds", "10–90%", "2 unconverged"))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(tmp_path):
    found = results(tmp_path / "study", 0, 5, 9, unconverged_epochs=np.arange(6))
    table = study.table(found, format="latex", metrics=["regret", "steps"], episodes=[10, 60])
    caption = study.caption(study.regret_figure(found, legend="none"), format="latex")
    page = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}{caption}\end{{document}}"
    )
    (tmp_path / "page.tex").write_text(page, encoding="ascii")
    subprocess.run(["pdflatex", "-halt-on-error", "page"], cwd=tmp_path, check=True, timeout=120, input=b"")


def test_labels_are_escaped_and_only_a_math_label_is_mathematics(tmp_path):
    found = results(tmp_path, 0, 5)
    latex, markdown = (study.table(found, format=each) for each in ("latex", "markdown"))
    assert r"$\hat\theta$-greedy" in latex and r"=R\&D\_1 50\% \$x\$ \#2" in latex
    assert r"\$x\$ #2 \| {a}" in markdown and r"\<b\>" in markdown
    for math, shown in ((False, r"\$x\$"), (True, "$x$")):
        ax = study.plot_regret(found.cells[1], ax=Figure().subplots(), label="$x$", math=math, legend="short")
        assert [text.get_text() for text in ax.get_legend().get_texts()] == [shown]


def test_figures_follow_the_users_settings(tmp_path):
    found = results(tmp_path, 0, 5)
    with matplotlib.rc_context({"axes.prop_cycle": matplotlib.cycler(color="rg"), "legend.fontsize": 13}):
        ax, figure = study.plot_regret(found.cells, ax=Figure().subplots()), study.regret_figure(found)
    for lines, legend in ((ax.lines, ax.get_legend()), (figure.axes[0].lines, figure.legends[0])):
        assert [line.get_color() for line in lines] == ["r", "g"]
        assert {text.get_fontsize() for text in legend.get_texts()} == {13}


@pytest.mark.parametrize(("size", "inches"), [("one-column", 3.25), ("two-column", 6.75)])
def test_a_preset_fits_its_column(tmp_path, size, inches):
    figure = study.regret_figure(results(tmp_path / "study", 0, 5, 9), size=size)
    assert study.save_figure(figure, tmp_path / "a.pdf") == [tmp_path / "a.pdf"]
    pdf = (tmp_path / "a.pdf").read_bytes()
    assert b"/Type3" not in pdf and f"/MediaBox [ 0 0 {72 * inches:g} ".encode() in pdf
    figure.draw_without_rendering()
    boxes = [each.get_tightbbox() for each in (*figure.axes, *figure.legends)]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert len({line.get_linestyle() for line in figure.axes[0].lines}) == 3


def test_two_parameters_as_a_heat_map_and_as_lines(tmp_path):
    learner = {"name": "levis", "ridge": {"grid": [2, 1]}, "radius_scale": {"grid": [0.1, 0.5, 1]}}
    table = spec(learner=learner, checkpoints=[60])
    means = [
        100 * x.learner.parameters["ridge"] + x.learner.parameters["radius_scale"]
        for x in study.prepare(table).manifest.cells
    ]
    cells = planted(tmp_path, table, [{"regret": mean + WOBBLE} for mean in means]).cells
    expected = [[100.1, 100.5, 101], [200.1, 200.5, 201]]
    ax = study.plot_heatmap(cells, "radius_scale", "ridge", ax=Figure().subplots())
    np.testing.assert_allclose(ax.collections[0].get_array(), expected)
    ax = study.plot_sweep(cells, "radius_scale", by="ridge", ax=Figure().subplots())
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected)
