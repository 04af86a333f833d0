"""Build the API reference from the docstrings, as HTML.

python scripts/build_reference.py OUTPUT_DIRECTORY
"""

import argparse
from pathlib import Path

import pdoc
import pdoc.render

PUBLIC_MODULES = (
    "qopt_vq",
    "qopt_vq.compression",
    "qopt_vq.converters",
    "qopt_vq.problems",
    "qopt_vq.prototypes",
    "qopt_vq.solvers",
    "qopt_vq.study",
    "qopt_vq.study.exercises",
)
# These define types that the public functions return and that no package exports.
RESULT_MODULES = (
    "qopt_vq.problems.selection",
    "qopt_vq.solvers.result",
    "qopt_vq.solvers.annealing.details",
    "qopt_vq.solvers.hybrid.decomposition.details",
    "qopt_vq.solvers.hybrid.portfolio",
    "qopt_vq.solvers.variational.adiabatic",
    "qopt_vq.solvers.variational.optimizer",
    "qopt_vq.solvers.variational.qaoa",
)


def build_reference(output_directory: Path) -> None:
    pdoc.render.configure(
        docformat="google",
        show_source=False,
        template_directory=Path(__file__).with_name("reference_template"),
    )
    pdoc.pdoc(*PUBLIC_MODULES, *RESULT_MODULES, output_directory=output_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    build_reference(parser.parse_args().output_directory)
