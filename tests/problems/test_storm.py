"""Models for Storm, against closed forms."""

import pytest

import levis_jax as lj

stormpy = pytest.importorskip("stormpy", reason="these models need the extra `storm`")

CLIMB = """mdp
const int N;
const double p;
module climb
  x : [0..N] init 0;
  [try] x < N -> p : (x'=x+1) + (1-p) : true;
  [lift] x < N -> (x'=N);
  [] x = N -> true;
endmodule
label "top" = x = N;
rewards "effort"
  x < N : 1;
  [try] true : 2;
  [lift] true : 30;
endrewards
"""


@pytest.fixture
def climb(tmp_path):
    (tmp_path / "climb.nm").write_text(CLIMB)
    return tmp_path / "climb.nm"


def value(*arguments, **options):
    return lj.solve(lj.from_storm(*arguments, **options)).start_value


@pytest.mark.parametrize(("constants", "expected"), [({"N": 3, "p": 0.5}, 18), ("N=6,p=0.5", 31)])
def test_state_and_action_rewards_add(climb, constants, expected):
    assert value(climb, goal="top", constants=constants) == pytest.approx(expected)
    assert value(climb, goal="top", cost=2, constants=constants) == pytest.approx(2)


def test_the_same_model_as_drn_as_jani_and_built(climb, tmp_path):
    climb.write_text(CLIMB.replace("int N", "int N = 3").replace("double p", "double p = 0.5"))
    program = stormpy.parse_prism_program(str(climb))
    model = stormpy.build_model(program)
    stormpy.io.export_to_drn(model, str(tmp_path / "climb.drn"))
    (tmp_path / "climb.jani").write_text(str(program.to_jani([], all_variables_global=True)[0]))
    for source in (model, tmp_path / "climb.drn", tmp_path / "climb.jani"):
        assert value(source, goal="top", cost="effort") == pytest.approx(18)


def test_a_markov_chain_whose_goal_is_among_its_starts(tmp_path):
    (tmp_path / "fall.pm").write_text(
        "dtmc module fall x : [0..2]; [] x > 0 -> 0.5 : (x'=x-1) + 0.5 : true; [] x = 0 -> true; endmodule "
        'init true endinit label "down" = x = 0;'
    )
    assert value(tmp_path / "fall.pm", goal="down", cost=1) == pytest.approx((0 + 2 + 4) / 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constants": {"N": 3}}, "leaves p open"),
        ({"goal": "tip"}, "not a label.*top"),
        ({"cost": "time"}, "'effort'"),
        ({"constants": "N=3,p=0.5,q=1"}, "Storm cannot read"),
    ],
)
def test_mistakes_are_named(climb, options, message):
    with pytest.raises(ValueError, match=message):
        lj.from_storm(climb, **{"goal": "top", "constants": "N=3,p=0.5"} | options)


def test_other_kinds_of_model_are_refused_by_name(tmp_path):
    (tmp_path / "rates.sm").write_text("ctmc module m x : [0..1]; [] x = 0 -> 3 : (x'=1); endmodule")
    with pytest.raises(ValueError, match="is a CTMC"):
        lj.from_storm(tmp_path / "rates.sm", goal="deadlock", cost=1)
