"""Imports point down the layers, and only the model layer touches graphs."""

import ast
from pathlib import Path

import pytest

import pymc_universal

ROOT = Path(pymc_universal.__file__).parent
LAYERS = ["_errors", "_numerics", "_model", "_statistic", "_entry", "_plots"]
MODULES = [path for path in ROOT.rglob("*.py") if path != ROOT / "__init__.py"]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    imported = set()
    for path in MODULES:
        own = path.relative_to(ROOT).parts[0].removesuffix(".py")
        assert own in LAYERS
        for node in ast.walk(ast.parse(path.read_text("utf-8"))) if own == layer else ():
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported.update(f"{node.module}.{alias.name}" for alias in node.names)
    inner = {name.split(".")[1] for name in imported if name.startswith("pymc_universal.")}
    assert inner <= set(LAYERS[: LAYERS.index(layer) + 1])
    packages = {name.split(".")[0] for name in imported}
    assert "pytensor" not in packages or layer == "_model"
    assert "pymc" not in packages or layer in ("_model", "_entry")
