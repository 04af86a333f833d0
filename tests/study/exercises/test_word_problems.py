"""Omit each term of the formulation exercises' solutions, and check the incomplete answer."""

import ast
import json
from pathlib import Path

import pytest

SOLUTION_DIRECTORY = Path(__file__).parents[3] / "notebooks" / "solutions"


def generate_omissions(source):
    """Yield ``source`` once for each summand and each index pair of its function, without it."""
    tree = ast.parse(source)
    function = next(node for node in tree.body if isinstance(node, ast.FunctionDef))
    for node in list(ast.walk(function)):
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub(), left=ast.BinOp(op=ast.Add() | ast.Sub())):
                fields = ["right"]  # The summands of node.left are visited separately.
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                fields = ["left", "right"]
            case ast.AugAssign():
                fields = ["value"]
            case ast.List(elts=[ast.Tuple(), *_] as pairs):
                for index in range(len(pairs)):
                    node.elts = pairs[:index] + pairs[index + 1 :]
                    yield ast.unparse(tree)
                node.elts = pairs
                continue
            case _:
                continue
        for field in fields:
            term = getattr(node, field)
            setattr(node, field, ast.BinOp(ast.Constant(0), ast.Mult(), term))  # keeps the shape
            yield ast.unparse(tree)
            setattr(node, field, term)


def read_solutions():
    """Yield the imports and the solution of each exercise of notebooks 7 to 9."""
    for path in sorted(SOLUTION_DIRECTORY.glob("[789]_*.ipynb")):
        cells = json.loads(path.read_text("utf-8"))["cells"]
        imports, *solutions = ("".join(c["source"]) for c in cells if c["cell_type"] == "code")
        for number, solution in enumerate(solutions, 1):
            yield pytest.param(imports, solution, id=f"{path.name[0]}.{number}")


@pytest.mark.parametrize(("imports", "solution"), list(read_solutions()))
def test_exercise_solution_with_omitted_term_is_rejected(imports, solution):
    answers = list(generate_omissions(solution))
    assert len(answers) >= 2
    accepted_answers = []
    for answer in answers:
        body, check = answer.rsplit("\n", 1)
        namespace = {}
        exec(f"{imports}\n{body}", namespace)
        if eval(check, namespace):
            accepted_answers.append(body)
    assert not accepted_answers, "\n\n".join(accepted_answers)
