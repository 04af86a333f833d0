"""Files that other packages wrote, and files in unusual dialects, against their known optima."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from qopt_vq import read_program
from qopt_vq.model.program import as_model
from qopt_vq.solvers import PulpOptimizer

FIXTURES = Path(__file__).parents[2] / "fixtures"
WRITER_OPTIMA = json.loads((FIXTURES / "writers" / "optima.json").read_text())
WRITER_FILES = sorted([*FIXTURES.glob("writers/*.lp"), *FIXTURES.glob("writers/*.mps*")])
#: The objective's constant in writers/generate.py.
CONSTANT = 10
#: What each file lacks of the model that its writer solved.
LOSES_SENSE = {"mip.mps.gz", "glpk.mps", "glpk.fixed.mps"}
LOSES_CONSTANT = {"mip.lp", "mip.mps.gz", "pulp.lp", "pulp.mps"}
#: The offset of the negated optimum. CPLEX negates the costs, but not the constant.
NEGATES_OBJECTIVE = {"mip.lp": 0, "cplex.mps": 2 * CONSTANT, "cplex_quadratic.mps": 2 * CONSTANT}


@pytest.mark.parametrize("path", WRITER_FILES, ids=lambda path: path.name)
def test_read_program_writer_file_has_optimum_of_writer(path):
    program = read_program(path)
    expected = WRITER_OPTIMA[path.name.partition(".")[0]] - CONSTANT * (path.name in LOSES_CONSTANT)
    if path.name in NEGATES_OBJECTIVE:
        expected = NEGATES_OBJECTIVE[path.name] - expected
    if path.name in LOSES_SENSE:
        assert program.objective.sense.name == "MINIMIZE"
        program.maximize(program.objective.constant, program.objective.linear.to_dict())
    for variable in program.variables:
        if variable.vartype.name == "INTEGER":  # the rows imply it, and products need it
            variable.upperbound = min(variable.upperbound, 20)
    assert PulpOptimizer().solve(program).fval == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("file_name", "optimum"),
    [
        ("binary_with_bounds.lp", 0),
        ("column_called_name.mps", 18),
        ("dollar_comment.mps", -20),
        ("fixed_binary.mps", 2),
        ("hyphen_in_name.lp", -20),
        ("keyword_name.lp", 3),
        ("narrow_space.lp", 3),
        ("objsense_last.mps", 18),
        ("range_with_tabs.lp", 18),
        ("space_in_name.mps", -20),
        ("upper_bound_then_free.lp", -10),
    ],
)
def test_read_program_dialect_file_has_enumerated_optimum(file_name, optimum):
    model = as_model(read_program(FIXTURES / "dialects" / file_name))
    points = np.array([*product(range(-2, 7), repeat=model.num_variables)], dtype=float)
    points = points[
        model.compute_domain_mask(points).all(1) & ~model.find_violations(points).any(1)
    ]
    assert model.evaluate(points)[model.compute_costs(points).argmin()] == optimum


@pytest.mark.parametrize(
    ("file_name", "line"), [("missing_value.mps", 9), ("unknown_bound_column.mps", 18)]
)
def test_read_program_typing_error_raises_with_line_number(file_name, line):
    with pytest.raises(ValueError, match=f"Line {line}: "):
        read_program(FIXTURES / "dialects" / file_name)


def test_read_program_cplex_names_keep_their_spaces():
    assert "y[New York]" in read_program(FIXTURES / "writers" / "cplex.mps").variables_index
