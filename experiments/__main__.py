"""Run experiments, and write their tables and figures into the docs. Finished seeds are not run again."""

import argparse
import sys
from pathlib import Path

from docs import tables
from experiments import catalogue
from experiments.drawing import publish
from levis_jax import study


def main(arguments: list[str] | None = None) -> None:
    root, known = catalogue.FOLDER.parent, ", ".join(catalogue.NAMES)
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {known}; all by default")
    parser.add_argument("--out", type=Path, default=root / "results/experiments", help="for studies and PDFs")
    pages = tables.FOLDER / "figures"
    parser.add_argument("--figures", type=Path, default=pages, help="another folder leaves the docs alone")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in catalogue.NAMES]:
        parser.error(f"there is no experiment {unknown[0]!r}. Choose from {known}.")
    for name in options.names or catalogue.NAMES:
        findings = catalogue.run(name, options.out)
        print(f"## {name}", *findings.tables, sep="\n\n", end="\n\n", flush=True)
        if options.figures == pages:
            tables.fill({f"{name} {place}": text for place, text in enumerate(findings.tables, 1)})
        if findings.figure is not None:
            publish(findings.figure, name, options.out, options.figures)


if __name__ == "__main__":
    study.configure()
    try:
        main()
    except (study.StudyError, study.Interrupted) as error:
        sys.exit(str(error))
