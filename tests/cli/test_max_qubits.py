import pytest
from sampler_cases import enumerate_energies, make_dense_qubo

from qopt_vq.cli import main


def test_solve_max_qubits_decomposes_and_reaches_optimum(tmp_path, capsys):
    qubo = make_dense_qubo(12)
    terms = [f"{h:+.17g} x{k}" for k, h in enumerate(qubo.linear)]
    pairs = [f"{2 * value:+.17g} x{i} * x{j}" for (i, j), value in qubo.quadratic.todok().items()]
    names = " ".join(f"x{k}" for k in range(12))
    path = tmp_path / "a.lp"
    path.write_text(
        f"Minimize\n obj: {' '.join(terms)} + [ {' '.join(pairs)} ]/2\n"
        f"Subject To\nBinaries\n {names}\nEnd\n"
    )
    options = "--solver tree-exact --max-qubits 9 --max-iterations 20"
    assert main(["solve", str(path), *options.split()]) == 0
    lines = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines()[:4])
    assert lines["outcome"].startswith("feasible")
    assert float(lines["objective"]) == pytest.approx(
        enumerate_energies(qubo).min() - qubo.constant
    )
    assert "solver calls of at most 9 qubits" in lines["decomposed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--max-qubits 9", "Add --solver"),
        ("--solver qaoa --max-iterations 9", "Add --max-qubits"),
        ("--solver qaoa --max-qubits 0", "at least 2"),
        ("--solver qaoa --max-qubits 9 --max-iterations 0", "at least 1"),
    ],
)
def test_solve_invalid_decomposition_options_fails(options, message, capsys):
    assert main(["solve", "a.lp", *options.split()]) == 1
    assert message in capsys.readouterr().err
