"""Properties of the source tree that import-linter's layers do not cover."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in (ROOT / "latentia").rglob("*.py")
}


def iter_imports(tree):
    """Yield every module that `tree` imports, in functions, lazily or only for type checking."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names):
                yield from (name if (name := f"{module}.{alias.name}") in MODULES else module for alias in names)


def test_no_modules_import_each_other():
    graph = {name: set(iter_imports(tree)) & MODULES.keys() - {name} for name, tree in MODULES.items()}
    assert "latentia.inference.problem" in graph["latentia.inference.em"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which lists the modules


def test_class_names_are_unique():
    nodes = (node for tree in MODULES.values() for node in ast.walk(tree))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []
