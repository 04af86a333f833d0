"""Exporting a QUBO, and decoding its samples from the files alone."""

import zipfile

import dimod
import dimod.serialization.coo
import numpy as np
import pytest
from dense_programs import DenseProgram
from dwave.samplers import SimulatedAnnealingSampler
from qiskit_optimization import QiskitOptimizationError, QuadraticProgram
from sampler_cases import enumerate_bit_strings

from qopt_vq import as_program, read_program
from qopt_vq.converters import (
    Qubo,
    ToQubo,
    binary_program,
    read_decoder,
    set_objective,
    to_ising,
    write_qubo,
)
from qopt_vq.solvers import PulpOptimizer, to_bqm


def make_knapsack():
    program = binary_program(f"x{k}" for k in range(12))
    program.maximize(linear=[9, 8, 1, 7, 2, 3, 1, 2, 3, 1, 9, 4])
    program.linear_constraint([3, 4, 5, 2, 6, 4, 3, 5, 6, 2, 3, 7], "<=", 12, "room")
    return program


def test_to_ising_operator_diagonal_matches_energies():
    rng = np.random.default_rng(0)
    qubo = Qubo.from_matrix(rng.normal(size=(5, 5)) * (rng.random((5, 5)) < 0.5), np.ones(5), 2)
    operator, offset = to_ising(qubo)
    bits = np.arange(32)[:, None] >> np.arange(5) & 1
    assert operator.to_matrix().diagonal().real + offset == pytest.approx(qubo.energies(bits))
    program = qubo.to_quadratic_program()
    program.objective.sense = program.objective.Sense.MAXIMIZE
    (actual, offset), (expected, shift) = to_ising(program), program.to_ising()
    assert actual.equiv(expected) and offset == pytest.approx(shift)
    assert to_ising(binary_program("ab"))[0].to_list() == [("II", 0)]


def read_bqm(path):
    if path.suffix == ".qubo":
        with open(path) as file:
            constant = float(file.readline().split("Add ")[1].split()[0])
            return dimod.serialization.coo.load(file, vartype="BINARY") + constant
    if path.suffix == ".lp":
        return dimod.cqm_to_bqm(dimod.lp.load(str(path)))[0]
    return to_bqm(read_program(path))


@pytest.mark.parametrize("name", ["q.lp", "q.lp.xz", "q.mps", "q.mps.gz", "q.qubo"])
def test_write_qubo_files_alone_decode_to_optimum(tmp_path, name):
    for seed in range(6):
        model = DenseProgram(seed, has_quadratic_constraints=False).to_docplex()
        explanation = write_qubo(model, tmp_path / name)
        samples = dimod.ExactSolver().sample(read_bqm(tmp_path / name)).lowest()
        decoder, best = read_decoder(tmp_path / name), PulpOptimizer().solve(model).fval
        assert (explanation.exact, decoder.kind, decoder.names) == (
            True,
            "exact",
            [*DenseProgram.names],
        )
        assert abs(samples.first.energy) == pytest.approx(abs(best))
        for answer in decoder.decode(samples):
            assert (answer.fval, answer.feasible) == (best, True)
            assert as_program(model).objective.evaluate(answer.x) == best


@pytest.mark.parametrize("name", ["q.lp", "q.mps", "q.qubo"])
def test_write_qubo_coefficients_round_trip_exactly(tmp_path, name):
    rng = np.random.default_rng(0)
    program = binary_program(["é", "a b", "1x"])
    set_objective(program, [0, 1e-7 / 3, 1e17 / 3], rng.normal(size=(3, 3)) * [0, 1e-6, 1], -1 / 7)
    write_qubo(program, tmp_path / name)
    expected, actual = to_bqm(program), read_bqm(tmp_path / name)
    actual.relabel_variables(dict(zip(sorted(actual.variables), expected.variables, strict=True)))
    assert actual == expected
    assert read_decoder(tmp_path / name).decode("011")[0].variables_dict == {
        "é": 0, "a b": 1, "1x": 1
    }  # fmt: skip


def test_write_qubo_tuned_converter_round_trips(tmp_path):
    converter = ToQubo(tune=True)
    write_qubo(make_knapsack(), tmp_path / "q.lp", converter)
    qubo, decoder = converter.convert(make_knapsack()), read_decoder(tmp_path / "q.lp.decoder.npz")
    bqm = read_bqm(tmp_path / "q.lp")
    bits = enumerate_bit_strings(qubo.get_num_vars())[::7]
    assert bqm.energies((bits, decoder.bit_names)) == pytest.approx(
        Qubo.from_program(qubo).energies(bits)
    )
    assert decoder.interpret(bits).tolist() == converter.interpret(bits).tolist()
    samples = SimulatedAnnealingSampler().sample(bqm, num_reads=50, seed=0)
    assert (decoder.kind, decoder.decode(samples)[0].fval) == ("tuned", 33)


def test_write_qubo_discretized_program_decodes_to_original_variables(tmp_path):
    program = QuadraticProgram()
    program.continuous_var(-1, 2.5, "y")
    program.integer_var(0, 2, "n")
    program.maximize(0, [2, 1.5])
    program.linear_constraint([1, 1], "<=", 3.2)
    explanation = write_qubo(program, tmp_path / "q.lp", discretize=3)
    decoder = read_decoder(tmp_path / "q.lp")
    best = decoder.decode(dimod.ExactSolver().sample(read_bqm(tmp_path / "q.lp")).lowest())[0]
    assert (best.variables_dict, best.fval) == ({"y": 2, "n": 1}, 5.5)
    assert (decoder.kind, explanation.exact) == ("inexact", False)
    program.linear_constraint([1, 0], "==", 0.2)
    with pytest.raises(QiskitOptimizationError, match="though the program may be"):
        write_qubo(program, tmp_path / "q.lp", discretize=3)


def test_read_decoder_needs_no_pickle_and_detects_corruption(tmp_path):
    write_qubo(make_knapsack(), tmp_path / "q.mps")
    path = tmp_path / "q.mps.decoder.npz"
    with np.load(path, allow_pickle=False) as arrays:
        assert all(arrays[key].dtype.kind in "biuf" for key in arrays)
    data = path.read_bytes()
    start = zipfile.ZipFile(path).getinfo("header.npy").header_offset + 150
    for corrupt_data in (b"", data[:-40], data[:start] + b"\xff\xff" + data[start + 2 :]):
        path.write_bytes(corrupt_data)
        with pytest.raises(ValueError, match="damaged"):
            read_decoder(path)
    with pytest.raises(ValueError, match=r"must end in \.lp"):
        write_qubo(make_knapsack(), tmp_path / "q.txt")


def test_write_qubo_cancelled_couplers_give_readable_file(tmp_path):
    program = QuadraticProgram()
    program.binary_var_list(3)
    program.minimize(linear=[1, -1, 2], quadratic={(0, 1): -0.6, (1, 2): 0.1 + 0.2})
    program.linear_constraint([1, 1, 1], "==", 2)
    converter = ToQubo(0.1 + 0.2, presolve=False)
    qubo = converter.prepare(program).qubo
    assert 0 < np.abs(qubo.quadratic.data).min() < 1e-12
    write_qubo(program, tmp_path / "q.lp", converter)
    loaded_quadratic = read_program(tmp_path / "q.lp").objective.quadratic.to_array()
    assert loaded_quadratic == pytest.approx(qubo.quadratic.toarray(), abs=1e-14)
