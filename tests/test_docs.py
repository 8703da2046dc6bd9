"""The code in the README and the manual runs, and the reference is complete."""

import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pymc_universal as pu

ROOT = Path(__file__).parent.parent
TEXTS = {
    path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCKS = {
    path.name: re.findall(r"```python\n(.*?)```", text, re.DOTALL) for path, text in TEXTS.items()
}


@pytest.mark.parametrize("page", [name for name, blocks in BLOCKS.items() if blocks])
def test_code_runs_and_its_claims_hold(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    # A line that ends in "# True" or "# False" is a claim.
    code = re.sub(
        r"(?m)^( *)(\S.*?)  # (True|False)$", r"\1assert bool(\2) is \3", "\n".join(BLOCKS[page])
    )
    assert "assert " in code
    exec(compile(code, page, "exec"), {})
    plt.close("all")


def test_links_lead_somewhere():
    for path, text in TEXTS.items():
        for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
            assert (path.parent / target).exists(), (path.name, target)


@pytest.mark.parametrize("name", pu.__all__)
def test_reference_lists_every_name_and_argument(name):
    reference, public = TEXTS[ROOT / "docs" / "reference.md"], getattr(pu, name)
    assert f"`{name}" in reference
    for argument in inspect.signature(public).parameters if inspect.isfunction(public) else ():
        assert re.search(rf"\b{argument}\b", reference)


@pytest.mark.parametrize("name", [n for n in pu.__all__ if inspect.isfunction(getattr(pu, n))])
def test_help_describes_every_parameter(name):
    function = getattr(pu, name)
    text = inspect.getdoc(function)
    section = re.search(r"Parameters\n-+\n(.*?)(\n\n|$)", text, re.DOTALL)[1]
    entries = re.findall(r"(?m)^(\w[\w, ]*) : .+\n +\S", section)
    assert ", ".join(entries).split(", ") == list(inspect.signature(function).parameters)
    assert not re.search(r"(?m)[Aa]s for `|^\{", text)
