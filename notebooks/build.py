"""Copy the exercises from the solutions into the lessons, and run both to update their outputs.

    python notebooks/build.py [NUMBER ...]

Edit a lesson's text in the lesson, and its exercises in solutions/. There, a line that ends in
``# your turn: start`` gives the student ``start``, after any ``return`` or ``name =``. A line that
ends in a bare ``# your turn`` is left out, and so is a cell tagged "solution".
"""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK_DIRECTORY = Path(__file__).parent
_ANSWER_LINE = re.compile(r"^( *(?:return |[\w, ]+ = )?).*  # your turn: (.*)$", re.MULTILINE)
_SOLUTION_ONLY_LINE = re.compile(r"^.*  # your turn\n", re.MULTILINE)


def build_lesson_cells(lesson, solutions, name):
    """Return a lesson's cells, with everything from "## Exercises" on made from its solutions."""
    exercises_index = next(
        k for k, cell in enumerate(lesson.cells) if cell.source.startswith("## Exercises")
    )
    heading = (
        "## Exercises\n\nChange the lines marked `your turn` until each check says *Right*. "
        f"The [solutions](solutions/{name}) are in a separate notebook."
    )
    cells = [
        *lesson.cells[:exercises_index],
        nbformat.v4.new_markdown_cell(heading, id="exercises"),
    ]
    for cell in solutions.cells:
        if "solution" not in cell.metadata.get("tags", []):
            source = _ANSWER_LINE.sub(
                r"\1\2  # your turn", _SOLUTION_ONLY_LINE.sub("", cell.source)
            )
            cells.append(nbformat.from_dict(cell | {"source": source}))
    return cells


def execute_and_save(notebook, path):
    NotebookClient(notebook, timeout=300, record_timing=False).execute()
    for cell in notebook.cells:  # only a machine's first run says that it is compiling
        if cell.cell_type == "code":
            cell.outputs = [
                output
                for output in cell.outputs
                if not output.get("text", "").startswith("Compiling")
            ]
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sorted(NOTEBOOK_DIRECTORY.glob(f"[{''.join(sys.argv[1:]) or '0-9'}]_*.ipynb")):
        solutions_path = NOTEBOOK_DIRECTORY / "solutions" / path.name
        lesson, solutions = nbformat.read(path, 4), nbformat.read(solutions_path, 4)
        lesson.cells = build_lesson_cells(lesson, solutions, path.name)
        execute_and_save(solutions, solutions_path)
        execute_and_save(lesson, path)
