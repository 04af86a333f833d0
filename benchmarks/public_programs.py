"""Programs with known optima, read from a directory of .npz files.

Each file has ``constant``, ``linear``, ``quadratic``, ``maximize``, ``rows``, ``senses``, ``rhs``
and ``optimum``, over binary variables.
"""

from pathlib import Path

import numpy as np
from qiskit_optimization import QuadraticProgram

from qopt_vq.converters import add_linear_constraints, binary_program, set_objective


def load_programs(directory: str | Path) -> dict[str, tuple[QuadraticProgram, float]]:
    """Return each program with its optimum, by name."""
    programs = {}
    for path in sorted(Path(directory).glob("*.npz"), key=lambda path: path.stem.lower()):
        with np.load(path) as file:
            program = binary_program((f"x{k}" for k in range(len(file["linear"]))), path.stem)
            objective = file["linear"], file["quadratic"], float(file["constant"])
            set_objective(program, *objective, maximize=bool(file["maximize"]))
            if len(file["rhs"]):
                add_linear_constraints(program, file["rows"], file["senses"].tolist(), file["rhs"])
            programs[path.stem] = program, float(file["optimum"])
    return programs
