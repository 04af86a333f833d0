import bz2
import gzip
import lzma
import pickle
import subprocess
import tracemalloc
from pathlib import Path

import dimod
import highspy
import numpy as np
import pulp
import pytest
from dense_programs import DenseProgram
from docplex.mp.model import Model as Docplex
from scipy import sparse
from solver_markers import needs_glpk

from qopt_vq import read_program
from qopt_vq.model.program import as_model
from qopt_vq.solvers import PulpOptimizer, TreeSearchOptimizer, to_pulp

SEEDS = range(25)
LP = "Maximize\n obj: 3 x + 2 y\nSubject To\n room: x + y <= 4\n{}End\n"
MPS = (
    "NAME t\n{head}ROWS\n N obj\n L room\n{rows}COLUMNS\n x obj 3 room 1\n y obj 2 room 1\n"
    "{columns}RHS\n rhs room 4\n{tail}ENDATA\n"
)


def make_mps(head="", rows="", columns="", tail=""):
    return MPS.format(head=head, rows=rows, columns=columns, tail=tail)


@pytest.fixture
def read_data(tmp_path):
    def read_data(data, name="a.lp"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_program(tmp_path / name)

    return read_data


def format_lp(dense_program, names):
    def format_terms(linear, quadratic, objective=False):
        terms = " ".join(f"{v:+} {name}" for v, name in zip(linear, names, strict=True))
        # A minus before the bracket, and the objective's factor of two.
        products = [
            f"{-(1 + objective) * quadratic[i, j]:+} {names[i]} "
            + ("^ 2" if i == j else f"*\n {names[j]}")
            for i, j in zip(*quadratic.nonzero(), strict=True)
        ]
        return terms + f" - [ {' '.join(products)} ]{' / 2' * objective}" * bool(products)

    lines = ["Maximize" if dense_program.maximize else "Minimize"]
    objective = format_terms(dense_program.linear, dense_program.quadratic, objective=True)
    lines += [f"{objective} {dense_program.constant:+}", "Subject To"]
    for k, (linear, quadratic, low, high) in enumerate(dense_program.constraints):
        left = format_terms(linear, quadratic)
        if low == high or np.isinf([low, high]).any():
            sense = "=" if low == high else "<=" if high < np.inf else ">="
            lines.append(f" r{k}: {left} {sense} {high if high < np.inf else low}")
        else:
            lines.append(f" r{k}: {low} <= {left} <= {high}")
    bounds = [
        f" {a} <= {name} <= {b}" for name, (a, b) in zip(names, dense_program.bounds, strict=True)
    ]
    return "\n".join([*lines, "Bounds", *bounds, "Generals", " ".join(names), "End"])


def format_mps(dense_program, section):
    names, constraints = dense_program.names, list(enumerate(dense_program.constraints))
    lines = ["NAME a", "OBJSENSE", "  MAX" if dense_program.maximize else "  MIN", "ROWS", " N obj"]
    lines += [f" {'L' if high < np.inf else 'G'} r{k}" for k, (*_, high) in constraints]
    lines += ["COLUMNS", " M 'MARKER' 'INTORG'"]
    for i, name in enumerate(names):
        lines += [
            f" {name} obj {dense_program.linear[i]}",
            *(f" {name} r{k} {r[0][i]}" for k, r in constraints),
        ]
    lines += [" M 'MARKER' 'INTEND'", "RHS", f" b obj {-dense_program.constant}"]
    lines += [f" b r{k} {high if high < np.inf else low}" for k, (*_, low, high) in constraints]
    lines += ["RANGES", *(f" b r{k} {b - a}" for k, (*_, a, b) in constraints if b - a < np.inf)]
    lines.append("BOUNDS")
    for name, (low, high) in zip(names, dense_program.bounds, strict=True):
        lines += [f" LO b {name} {low}", f" UP b {name} {high}"]
    symmetric = dense_program.quadratic + dense_program.quadratic.T
    matrices = [(section, np.triu(symmetric) if section == "QUADOBJ" else symmetric)]
    for title, q in matrices + [(f"QCMATRIX r{k}", (r[1] + r[1].T) / 2) for k, r in constraints]:
        entries = [f" {names[i]} {names[j]} {q[i, j]}" for i, j in zip(*q.nonzero(), strict=True)]
        lines += [title, *entries] * bool(entries)
    return "\n".join([*lines, "ENDATA", ""])


@pytest.mark.parametrize("names", [["x", "inflow", "é#1"], ["x[0,1]", "x[1,0]", "size"]])
def test_read_program_lp_file_keeps_values(read_data, names):
    for seed in SEEDS:
        dense_program = DenseProgram(seed)
        dense_program.assert_equivalent(read_data(format_lp(dense_program, names)), names)


@pytest.mark.parametrize("section", ["QUADOBJ", "QMATRIX"])
def test_read_program_mps_file_keeps_values(read_data, section):
    for seed in SEEDS:
        dense_program = DenseProgram(seed)
        dense_program.assert_equivalent(read_data(format_mps(dense_program, section), "a.mps"))


def test_read_program_docplex_and_dimod_files_keep_values(read_data):
    for seed in SEEDS:
        dense_program = DenseProgram(seed)
        dense_program.assert_equivalent(read_data(dense_program.to_docplex().export_as_lp_string()))
        dense_program.maximize = False
        dense_program.assert_equivalent(read_data(dimod.lp.dumps(dense_program.to_cqm())))


@pytest.mark.parametrize("kind", ["lp", "mps"])
def test_read_program_pulp_and_highs_files_keep_values(tmp_path, read_data, kind):
    path = tmp_path / f"out.{kind}"
    for seed in SEEDS:
        dense_program = DenseProgram(seed, degree=1)
        dense_program.constant = 0.0  # which PuLP leaves out of its files
        problem = dense_program.to_pulp()
        (problem.writeLP if kind == "lp" else problem.writeMPS)(str(path))
        dense_program.assert_equivalent(read_program(path))

        dense_program, highs = DenseProgram(seed, has_quadratic_constraints=False), highspy.Highs()
        highs.silent()
        (tmp_path / "in.mps").write_text(format_mps(dense_program, "QUADOBJ"))
        highs.readModel(str(tmp_path / "in.mps"))
        highs.writeModel(str(path))
        dense_program.assert_equivalent(read_program(path))


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (gzip.compress(LP.format("").encode(), mtime=0), "a.lp.gz"),
        (lzma.compress(make_mps("OBJSENSE\n MAX\n").encode()), "A.MPS.XZ"),
        (bz2.compress(LP.format("").encode()), "a.b.lp.bz2"),
        ("\ufeff" + LP.format("").replace("\n", "\r\n"), "a.lp"),
        (b"\\ caf\xe9\n" + LP.format("").encode(), "a.lp"),
        (LP.format("").replace("x + y <= 4", "−x\xa0− y ≥ −4"), "a.lp"),
        (LP.format("Lazy Constraints\n l: x <= 4\n").replace("x + y <=", "y <= 0\n y <="), "a.lp"),
        (LP.format("sos\n"), "a.lp"),
        (LP.format("Lazy Constraints 2\n l: y <= 4\nBounds\n x\n <= 4\n") + "\x1a", "a.lp"),
        ("max 3x+2y\nst - x-y>=-4\nend", "a.lp"),
        (make_mps("OBJSENSE MAXIMIZE\n"), "a.mps"),
        (make_mps("OBJSENSE MAX\n"), "a.qps"),
        (make_mps("OBJSENSE MAX\n", "LAZYCONS\n L a\nLAZYCONS 2\n L b\n"), "a.mps"),
        ("*SENSE:Maximize\n" + make_mps().replace("j 3", "j 3.000000000000e+00"), "pulp3.mps"),
        (
            "*SENSE:Maximize\n"
            + make_mps().replace("j 3", "j -3.000000000000e0").replace("j 2", "j -2"),
            "pulp4.mps",
        ),
        (
            make_mps("OBJSENSE MAX\nOBJNAME\n obj\n").replace(" L room", "LAZYCONS\n L room"),
            "a.mps",
        ),
    ],
)
def test_read_program_compressed_and_dialect_files_give_same_optimum(read_data, data, name):
    result = PulpOptimizer().solve(read_data(data, name))
    assert (result.fval, result.variables_dict) == (12, {"x": 4, "y": 0})


def solve_as_qubo(program):
    result = TreeSearchOptimizer(exact=True).solve(program)
    return result.fval, result.variables_dict


@pytest.mark.parametrize("sign", [1, -1])
def test_read_program_docplex_range_needs_no_continuous_variable(read_data, sign):
    model = Docplex()
    x, y = model.integer_var_list(2, 0, 9, name=["x", "y"])
    model.add_range(0.1, 0.1 * x, 1000.1, "wide")
    model.add_range(3.5, x + 2 * y, 10.5)
    model.add(x * y <= 7)
    model.minimize(sign * (4 * x + y))
    points = [(a, b) for a in range(1, 10) for b in range(10) if 3.5 <= a + 2 * b <= 10.5]
    best, a, b = min((sign * (4 * a + b), a, b) for a, b in points if a * b <= 7)
    text = model.export_as_lp_string()
    assert "Rgwide" in text
    assert solve_as_qubo(read_data(text)) == (best, {"x": a, "y": b})


def test_read_program_gurobi_range_and_constant_variables_are_recognized(read_data):
    text = (
        "Minimize\n 3 x[0] + 2 x[1] + 5 Constant\nSubject To\n R0: x[0] + x[1] + RgR0 = 4\n"
        " q: [ x[1] ^2 + x[0] * x[1] ] <= 5\n"
        "Bounds\n RgR0 <= 1\n Constant = 1\n x[0] <= 4\n x[1] <= 4\nGenerals\n x[0] x[1]\nEnd\n"
    )
    assert solve_as_qubo(read_data(text)) == (13, {"x[0]": 2, "x[1]": 1, "Constant": 1})
    for old, new in ("RgR0", "Rgas"), ("5 Constant", "RgR0"), ("q:", "q: RgR0 +"):
        assert any(
            name.startswith("Rg") for name in read_data(text.replace(old, new)).variables_index
        )


def test_read_program_mps_range_bound_has_no_rounding_error(read_data):
    text = make_mps(tail="RANGES\n r room 1000\n").replace("room 4", "room 1000.1")
    assert sorted(constraint.rhs for constraint in read_data(text, "a.mps").linear_constraints) == [
        0.1,
        1000.1,
    ]


@needs_glpk
@pytest.mark.parametrize(
    ("option", "name"), [("--wlp", "a.lp"), ("--wmps", "a.mps"), ("--wfreemps", "a.mps")]
)
def test_read_program_glpk_file_keeps_constant_and_ranges(tmp_path, option, name):
    # In GLPK's own format: minimise 10 + 3 x, for an integer x in 0 … 9 with 3 <= 2 x <= 9.
    source = "p mip min 1 1 1\ni 1 d 3 9\nj 1 i d 0 9\nn j 1 x\na 0 0 10\na 0 1 3\na 1 1 2\ne\n"
    (tmp_path / "a.glp").write_text(source)
    command = ["glpsol", "--glp", "a.glp", "--check", option, name]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert solve_as_qubo(read_program(tmp_path / name)) == (16, {"x": 2})


def test_read_program_factor_only_variable_and_large_numbers_are_kept(read_data):
    program = read_data(LP.format(" c: 1e16 x + [ 2 * x * z + 1e-15 y^2 ] <= 1\n"))
    constraint = program.get_quadratic_constraint("c")
    assert constraint.quadratic.to_dict(use_name=True) == {("x", "z"): 2, ("y", "y"): 1e-15}
    assert (constraint.linear["x"], program.get_variable("z").lowerbound) == (1e16, 0)


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (" \n", "a.lp", "empty"),
        ("", "a.mps", "empty"),
        ("\\ only a comment\n", "a.lp", "no variables"),
        ("a,b\n1,2\n", "a.lp", "not in CPLEX's LP format"),
        ("max: 3x + 2y;\n", "a.lp", "not in CPLEX's LP format"),
        (make_mps(), "a.lp", "not in CPLEX's LP format"),
        (LP, "a.mps", "no MPS file"),
        (LP, "a.csv", "must end in .lp or .mps"),
        (LP.encode("utf-16"), "a.lp", "UTF-16"),
        (LP.format("").replace("y", "é").encode("latin-1"), "a.lp", "not in UTF-8"),
        (LP, "a.lp.gz", "no .gz file"),
        (LP, "a.lp.xz", "no .xz file"),
        (gzip.compress(LP.encode(), mtime=0)[:-12], "a.lp.gz", "cut short"),
        (lzma.compress(LP.encode())[:-12], "a.lp.xz", "cut short"),
        (LP.format(" c: x <= 3;\n"), "a.lp", "Line 5: .*found ';'"),
        (LP.format(" c: x <= y\n"), "a.lp", "Line 5: expected a number.*variables stand left"),
        (LP.format(" c: 2 (x + y) <= 3\n"), "a.lp", "sum in parentheses"),
        (make_mps() + "NAME t\nQUADOBJ\n x y 2\nENDATA\n", "a.mps", "after ENDATA"),
        (LP.format(" c: x + 2 <= 3\n"), "a.lp", "Line 5: a constant on the left"),
        (LP.format(" c: [ x * y * y ] <= 3\n"), "a.lp", "Line 5: .*a product of two variables"),
        (LP.format("Bounds\n x <= -2\n"), "a.lp", "'x' has the lower bound 0"),
        (LP.format("SOS\n s: S1:: x:1 y:2\n"), "a.lp", "special ordered sets"),
        (LP.format(" c: [ x*y ] <= 1\nSOS\n s: S1:: x:1 y:2\n"), "a.lp", "special ordered sets"),
        (LP.format("Bounds\n x <= 2\nSemi-continuous\n x\n"), "a.lp", "semi-continuous.*'x'"),
        (LP.format(" c: x = 1 -> y <= 2\nBinary\n x\n"), "a.lp", "indicator"),
        (LP.format("General Constraints\n g: x = MAX ( y , 1 )\n"), "a.lp", "general constraints"),
        (make_mps(tail="SOS\n S1 SOS s 1\n x 1\n y 2\n"), "a.mps", "special ordered sets"),
        (make_mps(tail="BOUNDS\n SC b y 3\n"), "a.mps", "semi-continuous.*'y'"),
        (make_mps(tail="INDICATORS\n IF room x 1\n"), "a.mps", "indicator"),
        (make_mps(tail="QCMATRIX room\n x z 1\n"), "a.mps", "unknown column 'z'"),
        (make_mps(columns=" y room 3\n"), "a.mps", "Line 8: .*duplicate"),
        (make_mps("OBJNAME\n room\n"), "a.mps", "Line 3: OBJNAME 'room'"),
        (make_mps("OBJSENSE\n"), "a.mps", "Line 2: OBJSENSE needs"),
        (make_mps("OBJSENSE MAKS\n"), "a.mps", "Line 2: .*'MAKS'"),
        (make_mps().replace("RHS\n", ""), "a.mps", "Line 8: the heading RHS"),
        (make_mps(tail=" rng obj 2\n"), "a.mps", "Line 10: RHS has a second vector"),
        (make_mps(columns=" z obj 1,5\n"), "a.mps", "Line 8: expected a number"),
        (make_mps(columns=" z Room 1\n"), "a.mps", "Line 8: .*unknown row 'Room'"),
        (make_mps(columns=" x obj 1\n"), "a.mps", "Line 8: .*not consecutive"),
        (make_mps(tail="BOUNDS\n UP b x\n"), "a.mps", "Line 11: expected a number"),
        (make_mps(tail="BOUNDS\n UP b x 1\n UP b x 2\n"), "a.mps", "Line 12: .*duplicate"),
        (make_mps(tail="QUADOBJ\n x y 1\n y x 1\n"), "a.mps", "Line 12: .*one triangle"),
        (make_mps(tail="QMATRIX\n x y 1\n"), "a.mps", "Line 11: .*not symmetric"),
        (LP.format("Bounds\n X <= 2\n"), "a.lp", "Line 6: 'X' is in no term"),
        (LP.format("Generals\n x\nBinarys\n y\n"), "a.lp", "Line 7: 'Binarys' is in no term"),
        (LP.format("Generals x Binaries y\n"), "a.lp", "Line 5: 'Binaries' is in no term"),
        (LP.format("Generals\n x, y\n"), "a.lp", "Line 6: .*separator"),
        (LP.format("Bounds\n x-y <= 2\n"), "a.lp", "Line 6: .*one name or an expression"),
        (LP.format("Bounds\n x <= 2\n x <= 3\n"), "a.lp", "Line 7: .*contradicts"),
        (LP.format(" c: 1 <= x >= 3\n"), "a.lp", "Line 5: the two comparisons"),
        (LP.format(" c: x + y\n d: x <= 1\n"), "a.lp", "Line 5: .*found 'd:'"),
        (LP.format(" c: [ x ^ 3 ] <= 1\n"), "a.lp", "Line 5: an exponent"),
        (LP.format(" c: 1e999 x <= 1\n"), "a.lp", "Line 5: .*not finite"),
        (LP.format(" c: x + bin <= 1\nGenerals\nbin\n"), "a.lp", "Line 7: 'bin' may be"),
        (LP.format("Minimize\n y\n"), "a.lp", "Line 5: .*several objectives"),
        (LP.format("") + "Generals\n x\n", "a.lp", "Line 6: it goes on after End"),
    ],
)
def test_read_program_invalid_file_raises_one_line_error(read_data, capfd, data, name, cause):
    with pytest.raises(ValueError, match=f"^Cannot read .*{name}: .*{cause}") as caught:
        read_data(data, name)
    assert "\n" not in str(caught.value)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["a.lp", "a.mps"])
def test_read_program_truncated_file_raises(read_data, name):
    dense_program = DenseProgram(1)
    text = (
        format_lp(dense_program, dense_program.names)
        if name == "a.lp"
        else format_mps(dense_program, "QUADOBJ")
    ).strip()
    for end in range(len(text) - 1, 25, -7):
        with pytest.raises(ValueError, match="cut short"):
            read_data(text[:end], name)


def test_read_program_model_is_equal_after_objects_are_built(read_data):
    for seed in SEEDS:
        dense_program = DenseProgram(seed)
        program = read_data(format_lp(dense_program, dense_program.names))
        unpickled, before = pickle.loads(pickle.dumps(program)), as_model(program)
        assert repr(program).startswith("<QuadraticProgram: ")
        after = as_model(program)
        for name, value in vars(before).items():
            other = getattr(after, name)
            if sparse.issparse(value):
                value, other = ((m.indptr, m.indices, m.data) for m in (value, other))
            np.testing.assert_equal(value, other)
        dense_program.assert_equivalent(unpickled)


def test_read_program_later_modifications_take_effect(read_data):
    program = read_data(LP.format(""))
    program.minimize(linear={"y": -1})
    assert PulpOptimizer().solve(program).fval == -4
    program = read_data(LP.format(""))
    program.get_variable("x").upperbound = 1
    program.integer_var(0, 1, "late")
    program.linear_constraint({"y": 1, "late": 1}, "<=", 2)
    assert program.linear_constraints[0].linear.quadratic_program is program
    assert PulpOptimizer().solve(program).fval == 7
    assert read_data(LP.format("")).substitute_variables({"x": 2}).objective.constant == 6


def test_read_program_file_over_size_limit_raises(read_data, monkeypatch):
    monkeypatch.setattr("qopt_vq.model.io.reading.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit of 1,000"):
        read_data(gzip.compress(b" " * 10**6), "a.lp.gz")


def test_read_program_decompression_bomb_raises_before_it_is_expanded(read_data):
    data = gzip.compress(b" " * 2**24, mtime=0) * 128  # 2 GiB
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit of 500 times"):
            read_data(data, "a.lp.gz")
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("header", "objective", "costs"),
    [
        ("", "x-y", {"x": 1, "y": -1}),
        ("\\* plan *\\\n", "3x+2e1y-z", {"x": 3, "y": 20, "z": -1}),
        ("\\* plan *\\\n", "2 to-Rome - to-Oslo", {"to-Rome": 2, "to-Oslo": -1}),
        ("", "2 to-Rome + 1st\nGenerals\n to-Rome 1st", {"to-Rome": 2, "1st": 1}),
        ("", "inflow - - 2 * x[a+b] + x\u200b", {"inflow": 1, "x[a+b]": 2, "x": 1}),
    ],
)
def test_read_program_words_without_spaces_are_split_by_context(
    read_data, header, objective, costs
):
    program = read_data(f"{header}Minimize\n {objective}\nEnd\n")
    assert program.objective.linear.to_dict(use_name=True) == costs


def test_read_program_order_of_variables_and_rows_is_stable(read_data):
    # Checkpoint keys hash this order.
    rows = " q: [ a * b ] + d >= 1\n r: 1 <= e + x <= 3\n b + k >= 2\nBounds\n g <= 1\n"
    model = as_model(read_data(LP.format(rows)))
    assert model.names.tolist() == ["x", "y", "d", "e", "b", "k", "g", "a"]
    assert model.row_names.tolist() == ["room", "r", "c3", "r#2", "q"]


def test_read_program_fixed_mps_names_keep_their_spaces(read_data):
    text = (
        "NAME\nROWS\n N  COST\n G  MY ROW\nCOLUMNS\n"
        "    A  B      COST                2.   MY ROW           1.5D0\n"
        "RHS\n              MY ROW              3.\nENDATA\n"
    )
    result = PulpOptimizer().solve(read_data(text, "a.mps"))
    assert (result.fval, result.variables_dict) == (4, {"A  B": 2})


def test_read_program_round_trip_through_pulp_keeps_optimum(tmp_path, read_data):
    to_pulp(read_data(LP.format("Generals\n x y\n"))).writeMPS(str(tmp_path / "b.mps"))
    problem = to_pulp(read_program(tmp_path / "b.mps"))
    problem.solve(pulp.HiGHS(msg=False))
    assert pulp.value(problem.objective) == 12


@pytest.mark.parametrize("solver", [PulpOptimizer(), TreeSearchOptimizer(exact=True)])
def test_read_program_solve_builds_no_qiskit_objects(tmp_path, solver):
    (tmp_path / "a.lp").write_text(LP.format("Generals\n x y\n"))
    program = read_program(tmp_path / "a.lp")
    result = pickle.loads(pickle.dumps(solver.solve(program)))
    assert (result.variables_dict, result["x"], result.fval) == ({"x": 4, "y": 0}, 4, 12)
    assert "_variables" not in vars(program)
    assert [v.name for v in result.variables] == result.variable_names == ["x", "y"]


@pytest.mark.parametrize("file_name", ["plan.lp", "plan.mps"])
def test_read_program_pulp3_files_keep_sense_and_costs(file_name):
    # PuLP 3.3.0 wrote both files. Unlike PuLP 4, it does not negate the costs of a maximisation.
    program = read_program(Path(__file__).parents[2] / "fixtures" / "pulp3" / file_name)
    assert program.objective.sense.name == "MAXIMIZE"
    assert program.objective.linear.to_dict(use_name=True) == {"a": 2, "n": 3, "y": 0.5}
    result = PulpOptimizer().solve(program)
    assert (result.fval, result.variables_dict) == (12, {"a": 1, "n": 3, "y": 2})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (f" c: {term} <= 1\n", "Line 5: .* resembles an expression")
            for term in ["y/2", "x + y/0.5", "2(x)", "(x)/2", "y²", "x·y", "x/y", "x,y"]
        ),
        ("Bounds:\n x >= -5\n", "Line 5: 'Bounds:' may be a section keyword"),
        (" c: x \\* first *\\ + y\n <= 1\n", "Line 5: a comment extends"),
        ("Generals\n x\nBinay\n y\n", "Line 7: 'Binay' is in no term"),
    ],
)
def test_read_program_typing_error_that_is_valid_syntax_raises(read_data, text, message):
    with pytest.raises(ValueError, match=message):
        read_data(LP.format(text))


@pytest.mark.parametrize(
    ("name", "declaration"),
    [("x(1)", ""), ("x(y)", ""), ("x,1", ""), ("km/h", ""), ("x/2", "Bounds\n x/2 <= 9\n")],
)
def test_read_program_name_with_punctuation_is_kept(read_data, name, declaration):
    program = read_data(LP.format(f" bounds: {name} <= 1 \\* note *\\\n{declaration}"))
    assert [variable.name for variable in program.variables] == ["x", "y", name]
