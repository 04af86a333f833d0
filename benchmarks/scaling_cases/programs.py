"""Converting, reading and solving constrained programs."""

import dimod
import highspy
import numpy as np
from dwave.samplers import SimulatedAnnealingSampler
from qiskit.quantum_info import SparsePauliOp
from qiskit_optimization.applications import Knapsack
from qiskit_optimization.converters import QuadraticProgramToQubo
from scipy import optimize, sparse

from qopt_vq import as_program, read_program, solvers
from qopt_vq.converters import (
    Discretize,
    ToQubo,
    add_linear_constraints,
    binary_program,
    set_objective,
    to_ising,
)
from qopt_vq.model.qiskit_adapter import create_program
from qopt_vq.study import families

from .registry import make_annealing_call, register_case, run_command


def make_covering(size):
    """Return a sparse program, and its arrays."""
    rng = np.random.default_rng(0)
    columns = (np.arange(size)[:, None] + np.arange(4)) % size
    A = sparse.csr_array((np.ones(4 * size), columns.ravel(), np.arange(size + 1) * 4))
    costs, program = rng.integers(5, 10, size), binary_program(f"x{k}" for k in range(size))
    set_objective(program, linear=costs)
    add_linear_constraints(program, A, ">=", np.ones(size))
    return program, costs, A


def make_conversion_call(program):
    """Return a conversion that also builds Qiskit's objects, as the peer's does."""
    return lambda: ToQubo().convert(program).objective


@register_case("ToQubo, sparse", (30, 2000, 20_000), "Qiskit's converter")
def _(size, directory):
    program = make_covering(size)[0]
    return make_conversion_call(program), lambda: QuadraticProgramToQubo().convert(program)


@register_case("ToQubo, dense (the couplers grow tenfold)", (10, 400, 1265), "Qiskit's converter")
def _(size, directory):
    values, weights = np.random.default_rng(0).integers(1, 99, (2, size)).tolist()
    program = Knapsack(values, weights, sum(weights) // 2).to_quadratic_program()
    return make_conversion_call(program), lambda: QuadraticProgramToQubo().convert(program)


@register_case("ToQubo, eliminating slack variables", (30, 2000, 20_000), "the same, inequalities")
def _(size, directory):
    inequalities, costs, A = make_covering(size)
    is_integer = np.arange(2 * size) < size
    names, upper = map("x{}".format, range(2 * size)), np.where(is_integer, 1, np.inf)
    program = create_program(names, np.zeros(2 * size), upper, is_integer)
    set_objective(program, linear=np.r_[costs, np.zeros(size)])
    add_linear_constraints(program, sparse.hstack([A, -sparse.eye_array(size)]), "==", 1)
    return make_conversion_call(program), make_conversion_call(inequalities)


@register_case("ToQubo, eliminating a chain of balances", (30, 2000, 20_000), "presolve=False")
def _(size, directory):
    """Each stock level is the previous one, plus a delivery of 2, less a demand of 1."""
    names, upper = map("x{}".format, range(2 * size)), np.repeat([1, 3], size)
    program = create_program(names, np.zeros(2 * size), upper, upper > 0)
    set_objective(program, linear=np.random.default_rng(0).integers(1, 10, 2 * size))
    identity, previous = sparse.eye_array(size), sparse.eye_array(size, k=-1)
    add_linear_constraints(program, sparse.hstack([2 * identity, previous - identity]), "==", 1)
    return make_conversion_call(program), lambda: ToQubo(presolve=False).convert(program).objective


@register_case("ToQubo.encode", (30, 2000, 20_000), "interpret")
def _(size, directory):
    converter = ToQubo(presolve=False)
    converter.convert(make_covering(size)[0])
    bits = converter.encode(np.ones(size))
    return lambda: converter.encode(np.ones(size)), lambda: converter.interpret(bits)


@register_case("PulpOptimizer, sparse", (30, 300, 3000), "scipy's milp")
def _(size, directory):
    program, costs, A = make_covering(size)
    options = {"integrality": 1, "bounds": (0, 1), "options": {"mip_rel_gap": 0}}
    return (
        lambda: solvers.PulpOptimizer().solve(program),
        lambda: optimize.milp(costs, constraints=(A, 1, np.inf), **options),
    )


@register_case("PulpOptimizer, big-M values of 10⁹", (30, 300, 3000), "the same, tight values")
def _(size, directory):
    def build_program(big_m):
        """Return a program in which each flow needs its binary, and two adjacent flows sum to 5."""
        is_integer = np.arange(2 * size) < size
        names, upper = map("x{}".format, range(2 * size)), np.where(is_integer, 1, np.inf)
        program = create_program(names, np.zeros(2 * size), upper, is_integer)
        set_objective(program, linear=np.random.default_rng(0).integers(1, 20, 2 * size))
        identity = sparse.eye_array(size)
        add_linear_constraints(program, sparse.hstack([-big_m * identity, identity]), "<=", 0)
        flows = identity + sparse.eye_array(size, k=1)
        add_linear_constraints(program, sparse.hstack([0 * identity, flows]), ">=", 5)
        return program

    loose, tight, solver = build_program(1e9), build_program(5), solvers.PulpOptimizer()
    return lambda: solver.solve(loose), lambda: solver.solve(tight)


@register_case("DimodOptimizer, sparse", (30, 200, 2000), "Ocean's annealer")
def _(size, directory):
    program = make_covering(size)[0]
    return lambda: solvers.DimodOptimizer().solve(program), make_annealing_call(
        ToQubo().convert(program)
    )


@register_case("ToQubo(tune=True), sparse", (30, 500, 5000), "Ocean's annealer")
def _(size, directory):
    program = make_covering(size)[0]
    return lambda: ToQubo(tune=True).convert(program), make_annealing_call(
        ToQubo().convert(program)
    )


@register_case("AnnealingSampler, sparse", (30, 500, 5000), "Ocean's annealer")
def _(size, directory):
    qubo = ToQubo().convert(make_covering(size // 2)[0])
    bqm = solvers.to_bqm(qubo)
    return lambda: solvers.AnnealingSampler().sample(bqm, num_reads=100), make_annealing_call(qubo)


@register_case("LocalSearchOptimizer, sparse", (30, 500, 5000), "Ocean's annealer")
def _(size, directory):
    program = make_covering(size)[0]
    solver = solvers.LocalSearchOptimizer()
    return lambda: solver.solve(program), make_annealing_call(ToQubo().convert(program))


@register_case("polish=True, 100 random samples", (30, 500, 5000), "Ocean's annealer")
def _(size, directory):
    program = make_covering(size)[0]
    solver = solvers.RandomOptimizer(100, converter=ToQubo(), polish=True)
    return lambda: solver.solve(program), make_annealing_call(ToQubo().convert(program))


@register_case("ToQubo.decode, 1,000 reads", (30, 500, 5000), "dimod's from_samples_cqm")
def _(size, directory):
    converter = ToQubo()
    bqm = solvers.to_bqm(converter.convert(make_covering(size)[0]))
    reads = dimod.RandomSampler().sample(bqm, num_reads=1000, seed=0)
    model = dimod.lp.load(str(write_program_file(size, directory)[0]))
    points = converter.interpret(reads).astype("i1"), [f"x{k}" for k in range(size)]
    return lambda: converter.decode(reads), lambda: dimod.SampleSet.from_samples_cqm(points, model)


@register_case("to_ising (the operator grows tenfold)", (30, 300, 950), "Qiskit's")
def _(size, directory):
    qubo = ToQubo().convert(make_covering(size)[0])
    return lambda: to_ising(qubo), qubo.to_ising


@register_case("as_program of a dimod model", (30, 2000, 20_000), "dimod's LP writer")
def _(size, directory):
    model = dimod.lp.load(str(write_program_file(size, directory)[0]))
    return lambda: as_program(model), lambda: dimod.lp.dumps(model)


@register_case("as_program of a QUBO dict", (30, 5000, 50_000), "dimod's from_qubo")
def _(size, directory):
    matrix = make_covering(size)[2].todok()
    qubo = {(f"x{i}", f"x{j}"): value for (i, j), value in matrix.items()}
    return lambda: as_program(qubo), lambda: dimod.BQM.from_qubo(qubo)


@register_case("Discretize, 4 bits", (30, 2000, 20_000), "building the program")
def _(size, directory):
    _, costs, A = make_covering(size)

    def build_program():
        ones = np.ones(size)
        program = create_program(map("x{}".format, range(size)), 0 * ones, ones, ones < 0)
        set_objective(program, linear=costs)
        add_linear_constraints(program, A, ">=", ones)
        return program

    program = build_program()
    return lambda: Discretize(4).convert(program), build_program


@register_case("ToQubo, cubic", (30, 300, 3000), "dimod's make_quadratic")
def _(size, directory):
    polynomial = families.max_3sat([size])[0].problem
    return (
        lambda: ToQubo().convert(polynomial),
        lambda: dimod.make_quadratic(polynomial, 10, "BINARY"),
    )


@register_case("as_program of a cubic SparsePauliOp", (30, 300, 950), "its to_sparse_list")
def _(size, directory):
    terms = families.heavy_hex_cubic([size])[0].problem
    indices = {label: index for index, label in enumerate(terms.variables)}
    paulis = [("Z" * len(term), [*map(indices.get, term)], value) for term, value in terms.items()]
    operator = SparsePauliOp.from_sparse_list(paulis, size)
    return lambda: as_program(operator), operator.to_sparse_list


@register_case("DimodOptimizer, cubic", (30, 200, 2000), "Ocean's HigherOrderComposite")
def _(size, directory):
    polynomial = families.heavy_hex_cubic([size])[0].problem
    peer = dimod.HigherOrderComposite(SimulatedAnnealingSampler())
    return (
        lambda: solvers.DimodOptimizer().solve(polynomial),
        lambda: peer.sample_poly(polynomial, penalty_strength=4, num_reads=100),
    )


def write_program_file(size, directory):
    path = directory / "a.lp"
    solvers.to_pulp(make_covering(size)[0]).writeLP(str(path))
    highs = highspy.Highs()
    highs.silent()
    return path, highs


@register_case("read_program", (30, 5000, 50_000), "HiGHS's parser")
def _(size, directory):
    path, highs = write_program_file(size, directory)
    return lambda: read_program(path), lambda: highs.readModel(str(path))


@register_case("qopt-vq convert", (30, 2000, 20_000), "dimod's reader, converter and writer")
def _(size, directory):
    path, output_path = write_program_file(size, directory)[0], directory / "out.qubo"

    def run_peer():
        bqm = dimod.cqm_to_bqm(dimod.lp.load(str(path)))[0]
        output_path.write_bytes(bqm.to_file().read())  # binary, as its text writer takes minutes

    return lambda: run_command("convert", path, output_path, "--force"), run_peer


@register_case("qopt-vq solve", (30, 300, 3000), "HiGHS alone")
def _(size, directory):
    path, highs = write_program_file(size, directory)
    highs.setOptionValue("mip_rel_gap", 0.0)
    return lambda: run_command("solve", path), lambda: (highs.readModel(str(path)), highs.run())
