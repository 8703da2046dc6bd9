"""The code in the README and the manual runs, and the reference is complete."""

import inspect
import json
import math
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pymc_universal as pu
from pymc_universal._core.result import KINDS

ROOT = Path(__file__).parent.parent
TEXTS = {
    path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
#: Each page's Python blocks, with what they print if a text block comes straight after.
BLOCKS = {
    path.name: re.findall(r"```python\n(.*?)```(?:\n+```text\n(.*?)```)?", text, re.DOTALL)
    for path, text in TEXTS.items()
}
NUMBER = re.compile(r"-?\d+(?:\.\d*)?(?:e[-+]?\d+)?")


def assert_reads_the_same(printed, shown):
    """Words must match. Numbers may differ a little, as they do between versions of PyMC."""
    assert NUMBER.sub(" # ", printed).split() == NUMBER.sub(" # ", shown).split(), printed
    for real, claimed in zip(NUMBER.findall(printed), NUMBER.findall(shown), strict=True):
        # On this scale a large e-value is compared by its log, and a small number as it is.
        expected = pytest.approx(math.asinh(float(claimed)), rel=0.05, abs=0.02)
        assert math.asinh(float(real)) == expected, printed


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_code_runs_and_its_claims_hold(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names, has_claims = {}, False
    for block, shown in BLOCKS[page]:
        # A line that ends in "# True" or "# False" is a claim.
        code = re.sub(r"(?m)^( *)(\S.*?)  # (True|False)$", r"\1assert bool(\2) is \3", block)
        exec(compile(code, page, "exec"), names)
        printed = capsys.readouterr().out
        if shown:
            assert_reads_the_same(printed, shown)
        has_claims = has_claims or "assert " in code or bool(shown)
    assert has_claims


def test_a_stale_printout_is_noticed():
    shown = "e-value  9.8e+16\nslope  0.52\nReject"
    assert_reads_the_same("e-value 8.1e+16 slope 0.521 Reject", shown)
    for old, new in [("e+16", "e+12"), ("0.52", "0.62"), ("0.52", "-0.52"), ("Reject", "Keep")]:
        with pytest.raises(AssertionError):
            assert_reads_the_same(shown.replace(old, new), shown)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_stores_its_pictures_and_no_warnings(path):
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        outputs = cell.get("outputs", [])
        assert not any(output.get("name") == "stderr" for output in outputs)
        if cell["cell_type"] == "code" and ".plot(" in "".join(cell["source"]):
            assert any("image/png" in output.get("data", {}) for output in outputs)


def test_links_lead_somewhere():
    for path, text in TEXTS.items():
        for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
            assert (path.parent / target).exists(), (path.name, target)


@pytest.mark.parametrize("name", pu.__all__)
def test_reference_lists_every_name_and_argument(name):
    reference, public = TEXTS[ROOT / "docs" / "reference.md"], getattr(pu, name)
    assert re.search(rf"`{name}\b", reference)
    for argument in inspect.signature(public).parameters if inspect.isfunction(public) else ():
        assert re.search(rf"\b{argument}\b", reference)


def test_reference_lists_every_kind_of_saved_result():
    table = TEXTS[ROOT / "docs" / "reference.md"].partition("| `kind` | Main variables")[2]
    first_cells = "".join(re.findall(r"(?m)^\|([^|]*)\|", table))
    assert set(re.findall(r"`(\w+)`", first_cells)) == set(KINDS)


@pytest.mark.parametrize("name", [n for n in pu.__all__ if inspect.isfunction(getattr(pu, n))])
def test_help_describes_every_parameter(name):
    function = getattr(pu, name)
    text = inspect.getdoc(function)
    section = re.search(r"Parameters\n-+\n(.*?)(\n\n|$)", text, re.DOTALL)[1]
    entries = re.findall(r"(?m)^(\w[\w, ]*) : .+\n +\S", section)
    assert ", ".join(entries).split(", ") == list(inspect.signature(function).parameters)
    assert not re.search(r"(?m)[Aa]s for `|^\{[\w, ]+\}$", text)
