"""Imports point up the list of layers, and only the model layer touches graphs."""

import ast
from pathlib import Path

import pytest

import pymc_universal

ROOT = Path(pymc_universal.__file__).parent
SHARED = ["_core", "_optimize", "_likelihood", "_fit", "_model"]
METHODS = sorted({path.parent.name for path in ROOT.glob("*/__init__.py")} - set(SHARED))
STAGES = [
    "graphs", "read", "rewrites", "analysis", "compile", "kinds", "data_checks", "prepare",
    "diagnostics", "prediction",
]  # fmt: skip


def imported_by(package):
    names = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def own_packages(package):
    names = (name for name in imported_by(package) if name.startswith("pymc_universal."))
    return {name.split(".")[1] for name in names} - {package}


@pytest.mark.parametrize("layer", SHARED)
def test_a_shared_layer_imports_only_those_before_it(layer):
    assert own_packages(layer) <= set(SHARED[: SHARED.index(layer)])


def test_the_model_free_methods_need_nothing_of_a_model():
    assert own_packages("_betting") <= {"_core", "_optimize"}
    assert not {name.split(".")[0] for name in imported_by("_betting")} & {"pymc", "pytensor"}


def test_no_two_methods_depend_on_each_other():
    waiting = {method: own_packages(method) - set(SHARED) for method in METHODS}
    while ready := [method for method, needs in waiting.items() if not needs & set(waiting)]:
        for method in ready:
            del waiting[method]
    assert not waiting


@pytest.mark.parametrize("package", [*SHARED[:-1], *METHODS])
def test_only_the_model_layer_touches_graphs(package):
    libraries = {name.split(".")[0] for name in imported_by(package)}
    assert "pytensor" not in libraries
    assert "pymc" not in libraries or package in METHODS


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_of_the_model_layer_imports_only_those_before_it(stage):
    names = imported_by(f"_model/{stage}")
    used = {name.split(".")[2] for name in names if name.startswith("pymc_universal._model.")}
    assert used <= set(STAGES[: STAGES.index(stage) + 1])


def test_every_module_of_the_model_layer_is_in_a_stage():
    found = {path.relative_to(ROOT / "_model").parts[0] for path in ROOT.glob("_model/**/*.py")}
    assert found == {"__init__.py", *STAGES}


@pytest.mark.parametrize("method", METHODS)
def test_no_method_names_a_kind(method):
    assert not [name for name in imported_by(method) if "._model.kinds." in name]


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage != "kinds"])
def test_only_the_registry_names_a_kind(stage):
    kinds = "pymc_universal._model.kinds."
    used = {name for name in imported_by(f"_model/{stage}") if name.startswith(kinds)}
    assert used <= {f"{kinds}registry.kind_of"}
