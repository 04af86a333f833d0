import numpy as np
import pytest
from qiskit import generate_preset_pass_manager
from qiskit_aer.primitives import SamplerV2
from qiskit_ibm_runtime.fake_provider import FakeManilaV2, FakeTorino
from qiskit_optimization import QuadraticProgram
from sampler_cases import make_dense_program

from qopt_vq.converters import ToQubo
from qopt_vq.problems import CodeSearch, SetCoverVQ
from qopt_vq.solvers import DimodOptimizer, QAOAOptimizer, SimulatedQPU
from qopt_vq.study import resources


def test_resources_dense_problem_matches_clique_embeddings():
    rng = np.random.default_rng(0)
    actual = resources(CodeSearch(rng.normal(size=(16, 32)), rng.normal(size=16)), reps=3)
    assert (actual.qubits, actual.couplers, actual.two_qubit_gates) == (32, 496, 3 * 496)
    assert (actual.physical_qubits["chimera"], actual.longest_chain["chimera"]) == (288, 9)
    assert actual.physical_qubits["zephyr"] < actual.physical_qubits["pegasus"] <= 154
    assert not actual.simulable
    assert "Chimera: 288 physical qubits, longest chain 9" in str(actual)


def test_resources_match_solver_details():
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.maximize(linear=[3, 4, 6])
    program.linear_constraint([2, 3, 4], "<=", 5)
    backend = FakeManilaV2()
    actual = resources(program, backend)
    sizes = np.abs(ToQubo(tune=True).convert(program).to_ising()[0].coeffs)
    assert actual.coefficient_range == pytest.approx((sizes.min(), sizes.max()))
    annealed = DimodOptimizer(SimulatedQPU("chimera"), 1).solve(program)
    assert actual.qubits == annealed.num_qubits
    assert actual.physical_qubits["chimera"] == annealed.details.physical_qubits
    manager = generate_preset_pass_manager(2, backend, seed_transpiler=0)
    circuit = QAOAOptimizer(SamplerV2(), manager).solve(program).details.circuit
    assert (actual.two_qubit_gates, actual.depth) == (circuit.count_ops()["cx"], circuit.depth())


def test_resources_swap_network_matches_solver():
    program, backend = make_dense_program(10), FakeTorino()
    actual = resources(program, backend)
    manager = generate_preset_pass_manager(2, backend, seed_transpiler=0)
    details = QAOAOptimizer(None, manager).solve(program).details
    for name in "swap_network", "depth", "two_qubit_gates", "duration", "estimated_fidelity":
        assert getattr(actual, name) == getattr(details, name) > 0
    assert "µs per shot, estimated fidelity 0." in str(actual)


def test_resources_report_conversion_and_xy_mixer():
    program = make_dense_program(6)
    program.linear_constraint([1] * 6, "==", 2)
    for converter in None, ToQubo(), ToQubo(penalty=0.01):
        solver = QAOAOptimizer(converter=converter)
        assert (
            resources(program, converter=converter).conversion == solver.solve(program).conversion
        )
    assert "(exact conversion)" in str(resources(program, converter=ToQubo()))
    details = QAOAOptimizer(mixer="xy").solve(program).details
    assert resources(program, mixer="xy").depth == details.depth > resources(program).depth


def test_resources_oversized_problem_reports_no_fit():
    actual = resources(make_dense_program(70), FakeManilaV2())
    assert actual.physical_qubits["chimera"] is actual.depth is actual.two_qubit_gates is None
    assert actual.physical_qubits["pegasus"] > 70
    assert "Chimera: no embedding found" in str(actual)
    assert "fake_manila: too many qubits" in str(actual)


def test_resources_presolved_problem_needs_no_qubits():
    actual = resources(SetCoverVQ(1 - np.eye(3), [0, 0, 1], 0.5, 0))
    assert (actual.qubits, actual.depth, set(actual.physical_qubits.values())) == (0, 0, {0})
    assert "0 qubits" in str(actual)


@pytest.mark.parametrize("option", [{"reps": 0}, {"time_limit": 0}, {"backend": "manila"}])
def test_resources_invalid_option_raises(option):
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        resources(make_dense_program(2), **option)
