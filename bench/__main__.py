"""Benchmarks of levis_jax against its peers, on whatever device JAX finds.

Each case writes DIR/CASE.json. The report and the plots cover all the cases in DIR. The exit status is 1
if a case of this run crashed, was over its tolerance or disagreed with a peer, and never for being slow.
"""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from bench import analysis
from bench.cases import CASES, DEFAULT_CASES
from bench.runner import run_cases
from bench.sizes import GPU, GPU_CASES, QUICK, QUICK_CASES, Sizes


def whole(text: str) -> int:
    """A count, also as 1e5."""
    number = float(text)
    if not (number >= 0 and number.is_integer()):
        raise ValueError(text)
    return int(number)


def parse(arguments: Sequence[str] | None) -> tuple[argparse.Namespace, Sequence[str], Sizes]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=Path("results/bench"), metavar="DIR")
    parser.add_argument(
        "--only", nargs="*", choices=CASES, metavar="CASE", help=f"of {', '.join(CASES)}; none only reports"
    )
    parser.add_argument(
        "--quick", action="store_true", help="a few cases at tiny sizes, for correctness alone"
    )
    parser.add_argument("--gpu", action="store_true", help="the cases and sizes for an accelerator")
    parser.add_argument("--docs", action="store_true", help="write the tables of the docs from DIR")
    group = parser.add_argument_group("sizes", argument_default=argparse.SUPPRESS)
    for field in dataclasses.fields(Sizes):
        words = field.type == tuple[str, ...]
        group.add_argument(
            f"--{field.name.replace('_', '-')}",
            type=str if words else whole,
            nargs=None if field.type is int else "+",
            metavar="NAME" if words else "N",
            help=f"{field.metadata['help']} (default: {field.default})",
        )
    options = parser.parse_args(arguments)
    given = {name: value for name, value in vars(options).items() if hasattr(Sizes, name)}
    sizes = Sizes(**(GPU if options.gpu else {}) | (QUICK if options.quick else {}) | given)
    cases = GPU_CASES if options.gpu else QUICK_CASES if options.quick else DEFAULT_CASES
    return options, cases if options.only is None else options.only, sizes


def main(arguments: Sequence[str] | None = None) -> int:
    options, cases, sizes = parse(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    sound = run_cases(cases, sizes, options.out)

    # Imported last: on Linux, a child's peak memory is at least that of its parent.
    from bench.pages import publish
    from bench.plots import draw
    from bench.report import report

    results = analysis.load(options.out)
    text = report(results, verdicts=not options.quick)
    print(text)
    (options.out / "report.txt").write_text(text + "\n")
    draw(results, options.out)
    if options.docs:
        publish(results, options.out)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
