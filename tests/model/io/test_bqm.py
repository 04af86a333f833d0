import dimod
import numpy as np
import pytest
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from sampler_cases import enumerate_bit_strings

from qopt_vq.solvers import from_bqm, to_bqm


@pytest.mark.parametrize(("sense", "sign"), [("minimize", 1), ("maximize", -1)])
def test_to_bqm_energies_equal_objective(sense, sign):
    program = QuadraticProgram()
    names = [program.binary_var(name).name for name in ("z", "1x", "é")]
    getattr(program, sense)(1.5, [1, -2, 0], {("z", "z"): 3, ("é", "z"): -4})
    names.append(program.binary_var("late").name)
    bits = enumerate_bit_strings(4)
    expected = [sign * (1.5 + 4 * z - 2 * x - 4 * z * e) for z, x, e, _ in bits]
    np.testing.assert_allclose(to_bqm(program).energies((bits, names)), expected)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_from_bqm_non_string_labels_keep_energies(vartype):
    labels = [2, ("a", 1), 0]
    bqm = dimod.BQM(vartype)
    bqm.add_linear_from(zip(labels, [1.0, -2.0, 0.5], strict=True))
    bqm.add_quadratic_from([(0, 2, 3.0), (("a", 1), 0, -1.0)])
    before = bqm.copy()
    program = from_bqm(bqm)
    bits = enumerate_bit_strings(3)
    values = 2 * bits - 1 if vartype == "SPIN" else bits
    assert [v.name for v in program.variables] == ["2", "('a', 1)", "0"]
    objective = [program.objective.evaluate(row) for row in bits]
    np.testing.assert_allclose(objective, bqm.energies((values, labels)))
    assert bqm == before


def test_from_bqm_empty_model_keeps_offset():
    assert to_bqm(from_bqm(dimod.BQM({}, {}, 2.0, "SPIN"))).offset == 2.0


def test_to_bqm_constrained_program_raises():
    program = QuadraticProgram()
    program.binary_var_list(2)
    program.linear_constraint([1, 1], "==", 1)
    with pytest.raises(QiskitOptimizationError, match="ToQubo"):
        to_bqm(program)


def test_from_bqm_labels_with_same_text_get_unique_names():
    program = from_bqm(dimod.BQM({1: 1.0, "1": 2.0}, {}, 0, "BINARY"))
    assert program.objective.linear.to_dict(use_name=True) == {"1": 1, "1#2": 2}


def test_from_bqm_constrained_model_raises():
    with pytest.raises(QiskitOptimizationError, match=r"ConstrainedQuadraticModel.*as_program"):
        from_bqm(dimod.ConstrainedQuadraticModel())
