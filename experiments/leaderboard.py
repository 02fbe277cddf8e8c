"""Run the leaderboard, and write its table and its figure into the docs."""

import argparse
from pathlib import Path

from docs import tables
from experiments.drawing import publish
from levis_jax import study


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.leaderboard", description=__doc__)
    parser.add_argument("--racetrack", type=Path, help="its map, or any problem's file")
    parser.add_argument("--out", type=Path, default=Path("results/leaderboard"))
    options = parser.parse_args()
    study.configure()
    board = study.leaderboard(out=options.out, racetrack=options.racetrack, progress=print)
    tables.fill({"leaderboard": str(board)})
    publish(board.figure(), "leaderboard", options.out, tables.FOLDER / "figures")


if __name__ == "__main__":
    main()
