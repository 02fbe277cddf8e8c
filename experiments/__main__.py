"""Run experiments, print their tables and redraw their figures. Finished seeds are not run again."""

import argparse
import sys
from pathlib import Path

from experiments import catalogue
from experiments.drawing import publish
from levis_jax import study


def main(arguments: list[str] | None = None) -> None:
    root, known = catalogue.FOLDER.parent, ", ".join(catalogue.NAMES)
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {known}; all by default")
    parser.add_argument("--out", type=Path, default=root / "results/experiments", help="for studies and PDFs")
    parser.add_argument("--figures", type=Path, default=root / "docs/figures", help="for the page's PNGs")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in catalogue.NAMES]:
        parser.error(f"there is no experiment {unknown[0]!r}. Choose from {known}.")
    for name in options.names or catalogue.NAMES:
        findings = catalogue.run(name, options.out)
        print(f"## {name}", *findings.tables, sep="\n\n", end="\n\n", flush=True)
        if findings.figure is not None:
            publish(findings.figure, name, options.out, options.figures)


if __name__ == "__main__":
    study.configure()
    try:
        main()
    except (study.StudyError, study.Interrupted) as error:
        sys.exit(str(error))
