"""A cached plan survives a new process, but not an edit to any source file."""

import shutil
from pathlib import Path

import pytest

import latentia
from latentia.compiler import plan_cache


def test_the_hash_covers_the_whole_package():
    assert Path(latentia.__file__).parent == plan_cache.PACKAGE_DIRECTORY


@pytest.mark.parametrize("package", sorted(p.parent.name for p in plan_cache.PACKAGE_DIRECTORY.glob("*/__init__.py")))
def test_an_edit_to_any_package_recompiles_plans(monkeypatch, tmp_path, package):
    copy = shutil.copytree(
        plan_cache.PACKAGE_DIRECTORY, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setenv("LATENTIA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(plan_cache, "PACKAGE_DIRECTORY", copy)
    monkeypatch.setattr(plan_cache, "load_plan", lambda source, name: source)

    def load_in_new_process(source):
        monkeypatch.setattr(plan_cache, "_loaded_plans", {})
        plan_cache.hash_sources.cache_clear()
        return plan_cache.get_or_compile_plan("key", lambda: source)

    assert load_in_new_process("first") == load_in_new_process("second") == "first"
    with max((copy / package).rglob("*.py")).open("a") as file:
        file.write("# edited\n")
    assert load_in_new_process("third") == "third"
