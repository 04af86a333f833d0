import ast
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for path in (ROOT / "qopt_vq").rglob("*.py")
    if path.stem != "__init__"
}


def list_imports(module):
    """Yield the package's own modules that a module imports, in functions and for types too."""
    for node in ast.walk(ast.parse(FILES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from FILES.keys() & {base, *(f"{base}.{alias.name}" for alias in node.names)}


def test_modules_have_no_import_cycle():
    order = TopologicalSorter({module: list_imports(module) for module in FILES}).static_order()
    assert set(order) == set(FILES)


def test_directories_have_at_most_12_modules():
    assert max(Counter(path.parent for path in FILES.values()).values()) <= 12
