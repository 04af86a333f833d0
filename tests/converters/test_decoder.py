"""Interpreting and decoding samples in the formats of other packages."""

import dimod
import dimod.serialization.coo
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.primitives import StatevectorSampler
from qiskit.result import Counts, QuasiDistribution
from qiskit_optimization import QiskitOptimizationError

from qopt_vq.converters import EncodeIntegers, ToQubo, binary_program
from qopt_vq.solvers import to_bqm

BITS = [1, 1, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0]


def make_knapsack():
    program = binary_program(f"x{k}" for k in range(12))
    program.maximize(linear=[9, 8, 1, 7, 2, 3, 1, 2, 3, 1, 9, 4])
    program.linear_constraint([3, 4, 5, 2, 6, 4, 3, 5, 6, 2, 3, 7], "<=", 12, "room")
    return program


@pytest.fixture(params=[ToQubo, EncodeIntegers])
def converter(request):
    """Its twelve bits are the program's own, with names that sort into another order."""
    converter = request.param()
    converter.convert(binary_program(f"x{k}" for k in range(12)))
    return converter


def test_interpret_labelled_samples_are_ordered_by_label(converter):
    sample = dict(sorted((f"x{k}", bit) for k, bit in enumerate(BITS)))
    samples = dimod.SampleSet.from_samples([sample, dict.fromkeys(sample, 0)], "BINARY", [0, 1])
    for single_sample in (
        sample,
        samples.first.sample,
        samples.samples()[0],
        dict([*enumerate(BITS)][::-1]),
    ):
        assert converter.interpret(single_sample).tolist() == BITS
    for sample_collection in (
        samples,
        samples.change_vartype("SPIN", inplace=False),
        list(samples.samples()),
    ):
        assert converter.interpret(sample_collection).tolist() == [BITS, [0] * 12]
    for unlabelled_samples in (samples.record.sample[0], samples.record.sample):
        with pytest.raises(QiskitOptimizationError, match="Give the SampleSet itself"):
            converter.interpret(unlabelled_samples)
    with pytest.raises(QiskitOptimizationError, match="also have 'other'"):
        converter.interpret({**sample, "other": 1})
    del sample["x3"]
    with pytest.raises(QiskitOptimizationError, match="lack the variable 'x3'"):
        converter.interpret(sample)


def test_interpret_qiskit_counts_map_qubit_k_to_variable_k(converter):
    circuit = QuantumCircuit(QuantumRegister(12), ClassicalRegister(12, "c"))
    circuit.x(np.flatnonzero(BITS).tolist())
    circuit.measure(range(12), range(12))
    shots = StatevectorSampler().run([circuit], shots=3).result()[0].data.c
    assert converter.interpret(shots).tolist() == [BITS] * 3
    (text,), (number,) = shots.get_counts(), shots.get_int_counts()
    for counts in (
        shots.get_counts(),
        {f"{text[:5]} {text[5:]}": 3},
        QuasiDistribution({number: 1}),
    ):
        assert converter.interpret(counts).tolist() == [BITS]
    assert converter.interpret(Counts({number: 2, 0: 1})).tolist() == [BITS, [0] * 12]


def test_interpret_labels_resembling_indices_or_bit_strings_are_resolved():
    converter = ToQubo()
    converter.convert(dimod.BQM({1: 1.0, 0: 2.0}, {}, 0, "BINARY"))
    for sample in ({0: 0, 1: 1}, {"0": 0, "1": 1}, {"01": 5}):
        assert converter.interpret(sample).ravel().tolist() == [1, 0]


def test_decode_sample_set_is_ranked_merged_and_counted():
    converter, program = ToQubo(), make_knapsack()
    samples = SimulatedAnnealingSampler().sample(
        to_bqm(converter.convert(program)), num_reads=300, num_sweeps=5, seed=0
    )
    answers = converter.decode(samples.aggregate())
    assert sum(answer.count for answer in answers) == 300
    assert len({tuple(answer.x) for answer in answers}) == len(answers)
    keys = [(not program.is_feasible(a.x), -program.objective.evaluate(a.x)) for a in answers]
    assert keys == sorted(keys) == [(not a.feasible, -a.fval) for a in answers]
    assert not answers[-1].feasible


def test_decode_every_sample_set_view_keeps_counts():
    converter, names = ToQubo(), [f"x{k}" for k in range(12)]
    converter.convert(binary_program(names))
    samples = dimod.SampleSet.from_samples(
        ([BITS, [0] * 12], names), "BINARY", [0, 1], num_occurrences=[5, 2]
    )
    table = samples.to_pandas_dataframe()
    numbered = table.rename(columns=lambda name: name.removeprefix("x"))  # as a CSV file gives
    for sample_collection in samples.data(), table, numbered:
        assert [(a.x.tolist(), a.count) for a in converter.decode(sample_collection)] == [
            (BITS, 5),
            ([0] * 12, 2),
        ]
    for single_sample in samples.first, table.iloc[0]:
        assert [(a.x.tolist(), a.count) for a in converter.decode(single_sample)] == [(BITS, 5)]
    assert converter.interpret(samples.samples()).tolist() == [BITS, [0] * 12]
    for ambiguous_samples, message in (
        ([0.5] * 12, "no bit"),
        (["01" * 6], "BitArray"),
        ({77: 3}, "Counts"),
    ):
        with pytest.raises(QiskitOptimizationError, match=message):
            converter.decode(ambiguous_samples)
