import numpy as np
import pytest
from exact_programs import PROGRAM_KINDS, ExactProgram, make_random_program

from qopt_vq.converters import InfeasibleError, PrecisionError, ToQubo
from qopt_vq.model.energies import indices_to_bits
from qopt_vq.solvers import PulpOptimizer

OPTIONS = [
    {},
    {"slack": "textbook"},
    {"encoding": "unary"},
    {"encoding": "one-hot"},
    {"encoding": "domain-wall"},
]


@pytest.mark.parametrize("kind", PROGRAM_KINDS)
@pytest.mark.parametrize("presolve", [False, True])
def test_encode_feasible_points_have_no_penalty(kind, presolve):
    point_count = 0
    for seed in range(15):
        exact = make_random_program(kind, seed)
        x = np.array([p for p in exact.enumerate_points() if exact.is_feasible(p)], float)
        converter = ToQubo(presolve=presolve, **OPTIONS[seed % len(OPTIONS)])
        try:
            conversion = converter.prepare(exact.to_quadratic_program())
        except InfeasibleError, PrecisionError:
            continue
        if not len(x):
            continue
        bits = conversion.encode(x)
        is_kept = (conversion.interpret(bits) == x).all(axis=1)
        assert is_kept.any() if presolve else is_kept.all()
        expected = conversion.evaluate(x) * np.sign(conversion.source.objective_scale)
        energies = conversion.qubo.energies(bits) + conversion.offset
        assert energies[is_kept] == pytest.approx(expected[is_kept], rel=1e-6, abs=1e-6)
        point_count += is_kept.sum()
    assert point_count


@pytest.mark.parametrize("sense", ["<=", ">="])
@pytest.mark.parametrize("options", [{}, {"slack": "textbook"}, {"tune": True}])
def test_encode_any_point_minimises_energy_over_slack_bits(sense, options):
    row = {(0,): 3, (1,): -5, (2,): 4}
    exact = ExactProgram([(0, 1), (-1, 1), (0, 3)], {(0,): 1, (1, 2): -1}, [(row, sense, 6)])
    conversion = ToQubo(presolve=False, **options).prepare(exact.to_quadratic_program())
    states = indices_to_bits(np.arange(2**conversion.num_qubits), conversion.num_qubits)
    points, energies = conversion.interpret(states), conversion.qubo.energies(states)
    for x in exact.enumerate_points():
        energy = conversion.qubo.energies(conversion.encode(np.array([x])))[0]
        assert energy == pytest.approx(energies[(points == x).all(axis=1)].min())


def make_cover_program():
    """Return a cover in which x0 dominates x1."""
    pairs = (0, 1, 2), (0, 3), (2, 4), (3, 4)
    rows = [({(k,): 1 for k in pair}, ">=", 1) for pair in pairs]
    objective = {(k,): cost for k, cost in enumerate([2, 3, 2, 2, 2])}
    return ExactProgram([(0, 1)] * 5, objective, rows).to_quadratic_program()


def test_encode_mapping_and_result_round_trip():
    converter, program = ToQubo(), make_cover_program()
    qubo, result = converter.convert(program), PulpOptimizer().solve(program)
    for x in result, result.variables_dict, result.x:
        assert converter.interpret(converter.encode(x)).tolist() == result.x.tolist()
        assert qubo.objective.evaluate(converter.encode(x).astype(float)) == result.fval


def test_encode_invalid_or_excluded_point_raises():
    converter = ToQubo()
    converter.convert(make_cover_program())
    with pytest.raises(ValueError, match=r"value 0\.5\. Use an integer from 0 to 1"):
        converter.encode([0.5, 0, 0, 0, 0])
    with pytest.raises(ValueError, match="presolve=False"):
        converter.encode([0, 1, 0, 1, 1])
