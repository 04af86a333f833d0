import pickle
import threading

import dimod
import numpy as np
import pytest
from dimod.exceptions import BinaryQuadraticModelStructureError
from dwave.system.testing import MockDWaveSampler
from sampler_cases import enumerate_energies, make_dense_program, make_dense_qubo

from qopt_vq.converters import Qubo
from qopt_vq.solvers import DimodOptimizer, SimulatedQPU
from qopt_vq.study import families


def make_uniform_field_bqm(qpu, field, count=400):
    return dimod.BQM(dict.fromkeys(qpu.nodelist[:count][::-1], field), {}, 0, "SPIN")


@pytest.mark.parametrize(
    ("topology", "qubits", "degree"),
    [("chimera", 2048, 6), ("pegasus", 5640, 15), ("zephyr", 4800, 20)],
)
def test_simulated_qpu_graph_matches_real_device(topology, qubits, degree):
    qpu = SimulatedQPU(topology)
    dimod.testing.assert_sampler_api(qpu)
    dimod.testing.assert_structured_api(qpu)
    assert len(qpu.nodelist) == qubits
    assert max(map(len, qpu.adjacency.values())) == degree


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_sample_with_auto_scale_finds_ground_state_with_unscaled_energies(vartype, scale):
    qpu = SimulatedQPU("chimera")
    bqm = dimod.BQM({5: 1.0, 0: -0.5, 4: 0.3}, {(0, 4): 1.0, (0, 5): -2.0}, 1.0, vartype)
    bqm.scale(scale)
    reads = qpu.sample(bqm, num_reads=20)
    dimod.testing.assert_sampleset_energies(reads, bqm)
    assert reads.first.sample == dimod.ExactSolver().sample(bqm).first.sample
    assert reads.record.num_occurrences.sum() == 20


def test_sample_beyond_device_limits_raises():
    qpu = SimulatedQPU("chimera")
    with pytest.raises(BinaryQuadraticModelStructureError):
        qpu.sample_ising({}, {(0, 1): 1})
    with pytest.raises(ValueError, match="range"):
        qpu.sample_ising({}, {(0, 4): 1.5}, auto_scale=False)
    with pytest.raises(ValueError, match="10000"):
        qpu.sample_ising({0: 1}, {}, num_reads=10_001)
    assert len(qpu.sample_ising({0: 4}, {(0, 4): -2}, auto_scale=False)) == 1


def test_h_noise_has_given_standard_deviation():
    # A field of one standard deviation has its sign flipped 15.9% of the time.
    qpu = SimulatedQPU("chimera", h_noise=2.0, num_sweeps=50)
    reads = qpu.sample(make_uniform_field_bqm(qpu, 2.0, 2000), auto_scale=False)
    assert (reads.record.sample > 0).mean() == pytest.approx(0.159, abs=0.03)


def test_j_noise_has_given_standard_deviation():
    qpu = SimulatedQPU("chimera", h_noise=0, j_noise=1.0, num_sweeps=50)
    pairs = [(cell + k, cell + k + 4) for cell in range(0, 2048, 8) for k in range(4)]
    read = qpu.sample_ising({}, dict.fromkeys(pairs, 1.0), auto_scale=False).first.sample
    assert np.mean([read[u] == read[v] for u, v in pairs]) == pytest.approx(0.159, abs=0.04)


def test_simulated_qpu_same_seed_repeats_sequence_of_distinct_jobs():
    def sample_job_sequence(seed):
        qpu = SimulatedQPU("chimera", num_sweeps=10, seed=seed)
        return [
            qpu.sample(make_uniform_field_bqm(qpu, 0.0)).record.sample.tolist() for _ in range(2)
        ]

    first = sample_job_sequence(1)
    assert first == sample_job_sequence(1) != sample_job_sequence(2)
    assert first[0] != first[1]


@pytest.mark.parametrize("option", [{"topology": "ring"}, {"h_noise": -1}, {"num_sweeps": 0}])
def test_simulated_qpu_invalid_option_raises_with_its_name(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        SimulatedQPU(**option)


def make_spin_glass(qpu, count=512):
    pairs = [(u, v) for u, v in qpu.edgelist if v < count]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(pairs))
    return dimod.BQM.from_ising({}, dict(zip(pairs, signs, strict=True)))


@pytest.mark.parametrize("num_sweeps", [None, 100])
def test_sample_longer_annealing_time_lowers_energy(num_sweeps):
    qpu = SimulatedQPU("chimera", num_sweeps=num_sweeps)
    means = [
        qpu.sample(make_spin_glass(qpu), num_reads=64, annealing_time=time).record.energy.mean()
        for time in (0.5, 5, 500)
    ]
    assert means[0] > means[1] + 1 > means[2] + 2


@pytest.mark.parametrize("time", [0.4, 2001, "20", np.nan])
def test_sample_invalid_annealing_time_raises(time):
    with pytest.raises(ValueError, match=r"annealing_time.*0\.5 to 2000"):
        SimulatedQPU("chimera").sample_ising({0: 1}, {}, annealing_time=time)


def test_estimated_device_time_on_chimera_matches_2000q_model():
    solver = DimodOptimizer(SimulatedQPU("chimera", num_sweeps=5), 200, annealing_time=100)
    columns = solver.solve(make_dense_program(3)).details.columns()
    # Programming and cooling, and then for each read the anneal, the readout and the delay.
    microseconds = 10_537 + 1000 + 200 * (100 + 198.4 + 20.5)
    assert columns["estimated_device_time"] == pytest.approx(microseconds * 1e-6, rel=1e-3)
    assert (columns["annealing_time"], columns["device_time"]) == (100, None)
    plain = DimodOptimizer().solve(make_dense_program(3)).details
    assert plain.estimated_device_time is plain.annealing_time is None


@pytest.mark.parametrize(
    ("size", "multiple", "measured"), [(16, 0.25, 0.622), (16, 1.5, 0.310), (32, 0.25, 0.395)]
)
def test_simulated_qpu_feasible_fraction_matches_real_device(size, multiple, measured):
    # From the log of cfpgomes/embedding. Random bits would give 0.20 and 0.14.
    linear = -size - np.random.default_rng(0).random(size)
    cardinality_qubo = Qubo.from_matrix(np.ones((size, size)), linear)
    strength = multiple * np.abs(cardinality_qubo.linear).max() / 0.5  # every J is 0.5
    solver = DimodOptimizer(SimulatedQPU(), 512, chain_multiples=strength)
    samples = solver.solve(cardinality_qubo.to_quadratic_program()).sample_arrays
    feasible_fraction = samples.probability[samples.x.sum(axis=1) == size // 2].sum()
    assert feasible_fraction == pytest.approx(measured, abs=0.1)


def test_sample_raw_answer_mode_aggregates_to_histogram():
    qpu = SimulatedQPU("chimera", num_sweeps=3)
    raw, histogram = (
        qpu.sample(make_uniform_field_bqm(qpu, 0.0, 3), num_reads=100, seed=1, answer_mode=mode)
        for mode in ("raw", "histogram")
    )
    assert (len(raw), len(histogram)) == (100, 8)
    assert sorted(map(str, raw.aggregate().record)) == sorted(map(str, histogram.record))
    assert qpu.sample(dimod.BQM("SPIN"), num_reads=3).record.num_occurrences.sum() == 3


def test_from_qpu_sampler_copies_graph_and_limits():
    real_sampler = MockDWaveSampler(
        topology_type="pegasus", broken_nodes=range(40), properties={"h_range": [-2, 2]}
    )
    real_sampler.client = threading.Lock()
    qpu = pickle.loads(pickle.dumps(SimulatedQPU.from_qpu_sampler(real_sampler, num_sweeps=200)))
    assert (qpu.nodelist, qpu.edgelist) == (real_sampler.nodelist, real_sampler.edgelist)
    solver = DimodOptimizer(qpu, max_submissions=0)
    result = solver.solve(make_dense_program(9))
    assert result.fval == pytest.approx(enumerate_energies(make_dense_qubo(9)).min())
    assert set().union(*result.details.embedding.values()) <= set(real_sampler.nodelist)
    with pytest.raises(ValueError, match=r"1\.5 times"):
        qpu.sample_ising({qpu.nodelist[0]: 3}, {}, auto_scale=False)
    full_graph_qpu = SimulatedQPU.from_qpu_sampler(MockDWaveSampler(topology_type="pegasus"))
    assert full_graph_qpu.properties["chip_id"] != qpu.properties["chip_id"]
    with pytest.raises(ValueError, match="no Chimera, Pegasus or Zephyr graph"):
        SimulatedQPU.from_qpu_sampler(dimod.ExactSolver())


def make_native_instance():
    return families.native_spin_glass([200], topology="chimera")[0].problem


def make_reverse_schedule(reversal_point):
    return [(0, 1), (2, reversal_point), (8, reversal_point), (10, 1)]


def test_sample_linear_schedule_equals_annealing_time():
    qpu, bqm = SimulatedQPU("chimera"), make_native_instance()
    standard = qpu.sample(bqm, num_reads=8, seed=1, annealing_time=2)
    custom = qpu.sample(bqm, num_reads=8, seed=1, anneal_schedule=[(0, 0), (0.5, 0.25), (2, 1)])
    np.testing.assert_array_equal(custom.record.sample, standard.record.sample)
    assert custom.info["estimated_access_time"] == standard.info["estimated_access_time"]
    assert (standard.info["uncalibrated"], custom.info["uncalibrated"]) == ([], ["anneal_schedule"])


def test_sample_pause_lowers_energy_only_before_freezing():
    qpu, bqm = SimulatedQPU("chimera", num_sweeps=100), make_native_instance()

    def compute_mean_energy(s):
        schedule = [(0, 0), (s / 2, s), (1000, s), (1000 + (1 - s) / 2 + 1e-6, 1)]
        reads = qpu.sample(bqm, num_reads=64, seed=0, anneal_schedule=schedule, answer_mode="raw")
        return reads.record.energy.mean()

    assert compute_mean_energy(0.6) < min(compute_mean_energy(0.02), compute_mean_energy(0.98)) - 2


def test_sample_reverse_anneal_forgets_initial_state_with_depth():
    qpu, bqm = SimulatedQPU("chimera", num_sweeps=100), make_native_instance()
    state = qpu.sample(bqm, num_reads=64, seed=0).first.sample

    def compute_overlap(reversal_point):
        schedule = make_reverse_schedule(reversal_point)
        reads = qpu.sample(bqm, num_reads=64, seed=0, anneal_schedule=schedule, initial_state=state)
        assert {"anneal_schedule", "initial_state"} <= set(reads.info["uncalibrated"])
        return (reads.record.sample * [state[qubit] for qubit in reads.variables]).mean()

    assert compute_overlap(0.9) > 0.7
    assert abs(compute_overlap(0.0)) < 0.3


def test_sample_without_reinitialize_state_continues_from_previous_read():
    qpu, bqm = SimulatedQPU("chimera", num_sweeps=4), make_native_instance()
    options = {
        "anneal_schedule": make_reverse_schedule(0.5),
        "initial_state": dict.fromkeys(bqm.variables, 1),
        "answer_mode": "raw",
    }
    restarted, continued = (
        qpu.sample(bqm, num_reads=60, reinitialize_state=flag, **options).record.energy[30:].mean()
        for flag in (True, False)
    )
    assert continued < restarted - 10


@pytest.mark.parametrize("annealing_time", [None, 0.5, 100])
def test_solve_initial_solution_runs_reverse_anneal(annealing_time):
    bqm, qpu = make_native_instance(), SimulatedQPU("chimera", num_sweeps=20)
    first = DimodOptimizer(num_reads=10).solve(bqm)
    result = DimodOptimizer(qpu, 20, annealing_time=annealing_time).solve(bqm, first)
    assert "initial_state" in result.details.sampleset.info["uncalibrated"]
    assert result.details.annealing_time == pytest.approx(annealing_time or 20, abs=0.11)
    arrays = result.sample_arrays
    assert arrays.probability @ (arrays.x == first.x).mean(axis=1) > 0.6
    assert result.fval <= first.fval


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anneal_schedule": [(0, 0), (1, 1)], "annealing_time": 1}, "exclude each other"),
        ({"anneal_schedule": [(0, 0), (0.1, 1)]}, "slope"),
        ({"anneal_schedule": [(0, 0), (1, 0.5)]}, "must equal 1"),
        ({"anneal_schedule": [(1, 0), (2, 1)]}, "start at 0"),
        ({"anneal_schedule": [(0, 1), (5, -1), (9, 1)]}, "from 0 to 1"),
        ({"anneal_schedule": [0, 1]}, "not valid"),
        ({"anneal_schedule": make_reverse_schedule(0.5)}, "both or neither"),
        ({"initial_state": {0: 1}}, "both or neither"),
        ({"anneal_schedule": make_reverse_schedule(0.5), "initial_state": {}}, "qubit 0 None"),
    ],
)
def test_sample_invalid_schedule_raises(options, message):
    with pytest.raises(ValueError, match=message):
        SimulatedQPU("chimera").sample_ising({0: 1}, {}, **options)
