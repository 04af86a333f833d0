import ast
import json
import os
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from matplotlib.figure import Figure

from qopt_vq.study.exercises import CheckResult

nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

DIRECTORY = Path(__file__).parents[1] / "notebooks"
LESSONS, SOLUTIONS = sorted(DIRECTORY.glob("*.ipynb")), sorted(DIRECTORY.glob("solutions/*.ipynb"))
MACHINE_PATH = re.compile(
    r"(?<![\w.:/])/(home|Users|root|tmp|opt|usr|var|work|mnt)/|site-packages|\b[A-Z]:\\\\\w"
)


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: p.relative_to(DIRECTORY).as_posix())


def read_code_cells(path):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]


def count_images(cell):
    return sum("image/png" in output.get("data", {}) for output in cell.outputs)


def run(cells):
    """Yield each cell with its last value and its number of figures. This spares a new kernel."""
    plt.switch_backend("agg")
    plt.close("all")
    names = {}
    with plt.rc_context():
        for cell in cells:
            *body, last = ast.parse(cell.source).body
            displayed = isinstance(last, ast.Expr)
            exec(compile(ast.Module(body + [last] * (not displayed), []), "cell", "exec"), names)
            value = eval(ast.unparse(last), names) if displayed else None
            figures = {*map(plt.figure, plt.get_fignums())}
            figures |= {value} if isinstance(value, Figure) else set()
            plt.close("all")
            yield cell, value, len(figures)


def test_notebooks_each_lesson_has_solutions():
    assert [path.name[0] for path in LESSONS] == list("123456789")
    assert [path.name for path in SOLUTIONS] == [path.name for path in LESSONS]


@parametrize_paths(LESSONS)
@pytest.mark.filterwarnings("error::UserWarning")
def test_notebook_lesson_draws_plots_and_leaves_exercises_unsolved(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = read_code_cells(path)
    for cell, value, figures in run(cells):
        assert figures == count_images(cell)
        if "your turn" in cell.source:
            assert isinstance(value, CheckResult)
            assert not value
    assert any(map(count_images, cells))


@parametrize_paths(SOLUTIONS)
def test_notebook_solutions_pass_their_checks(path):
    marks = [value for cell, value, _ in run(read_code_cells(path)) if "your turn" in cell.source]
    assert len(marks) >= 2
    assert all(isinstance(mark, CheckResult) and mark for mark in marks), marks


@parametrize_paths(LESSONS)
def test_notebook_exercises_match_solutions(path):
    build_lesson_cells = runpy.run_path(str(DIRECTORY / "build.py"))["build_lesson_cells"]
    lesson, solutions = (nbformat.read(p, 4) for p in (path, DIRECTORY / "solutions" / path.name))
    expected = [cell.source for cell in build_lesson_cells(lesson, solutions, path.name)]
    assert [cell.source for cell in lesson.cells] == expected, "Run notebooks/build.py."


def test_notebook_runs_in_jupyter_kernel(tmp_path, monkeypatch):
    directory = tmp_path / "kernels" / "under-test"  # this interpreter, whichever others there are
    directory.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": command, "display_name": directory.name, "language": "python"}
    (directory / "kernel.json").write_text(json.dumps(spec))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path), prepend=os.pathsep)
    for name in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(SOLUTIONS[0], 4)
    nbclient.NotebookClient(notebook, kernel_name=directory.name, timeout=300).execute()
    last = [cell for cell in notebook.cells if cell.cell_type == "code"][-1]
    assert last.outputs[0].data["text/plain"].startswith("Right")


@parametrize_paths(LESSONS + SOLUTIONS)
def test_notebook_outputs_are_clean_and_links_resolve(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    for cell in notebook.cells:
        assert cell.cell_type != "code" or cell.execution_count
        for output in cell.get("outputs", []):
            assert output.output_type != "error"
            assert output.get("name") != "stderr"
            output.get("data", {}).pop("image/png", None)
        for file in re.findall(r"\]\(([\w./]+\.(?:md|ipynb))", cell.source):
            assert (path.parent / file).exists()
    assert not MACHINE_PATH.search(json.dumps(notebook))
    assert path.stat().st_size < 300_000
