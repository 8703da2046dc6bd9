"""Each entry's search is shown by name, and one that fails leaves the others standing."""

import threading
from unittest import mock

import numpy as np
import pymc as pm
import pytest

import pymc_universal as pu
from pymc_universal._core import parallel
from pymc_universal._sets import table
from pymc_universal._sets.exact_entry import ExactEntry

SEED = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2))
    with pm.Model(coords={"term": ["bold", "/red"]}) as model:
        rate = pm.math.exp(x @ pm.Normal("b", dims="term"))
        pm.Poisson("y", rate, observed=rng.poisson(np.exp(x @ [0.8, 0.5])))
    return model


def failing_for_the_first(invert, error):
    def failing(test):
        if test.entry.position == 0:
            raise error
        return invert(test)

    return failing


@pytest.mark.parametrize(
    ("method", "owner", "error"),
    [
        ("e_value", table, pu.NullFitError("No peak was reached.")),
        ("split", table, np.linalg.LinAlgError("No peak was reached.")),
        ("auto", ExactEntry, pu.NullFitError("No peak was reached.")),
    ],
)
def test_a_failure_costs_only_its_own_entry(model, method, owner, error, tmp_path):
    whole = pu.confidence_set(model=model, method=method, **SEED)
    with mock.patch.object(owner, "invert", failing_for_the_first(owner.invert, error)):
        found = pu.confidence_set(model=model, method=method, **SEED)
    assert not whole.failed
    assert found.interval("b[/red]") == whole.interval("b[/red]")
    assert found.interval("b[bold]") == (-np.inf, np.inf)
    assert found.contains({"b[bold]": 9})
    assert found.contains({"b": [9, 0.5]})
    assert not found.contains({"b": [9, 9]})
    assert list(found.failed) == ["b[bold]"]
    assert "No peak was reached" in found.failed["b[bold]"]
    found.save(tmp_path / "sets.json")
    assert pu.load(tmp_path / "sets.json").failed == found.failed


def test_a_summary_names_the_entry_that_failed(model):
    failing = failing_for_the_first(table.invert, pu.NullFitError("No peak was reached."))
    with mock.patch.object(table, "invert", failing):
        found = pu.summary(model, method="e_value", **SEED)
    assert "b[bold]: its set is its whole range. No peak" in " ".join(repr(found).split())
    assert (found.summary()["p_value"] < 0.05).tolist() == [False, True]


def test_progress_names_each_entry(model):
    with mock.patch.object(parallel, "tracked", wraps=parallel.tracked) as tracked:
        pu.confidence_set(model=model, method="e_value", **SEED)
    labels = [call.args[-1] for call in tracked.call_args_list]
    assert ["Finding the ends of b[bold]", "Finding the ends of b[/red]"] in labels


def test_a_bar_shows_plain_text_during_the_first_item_and_has_no_rival(capsys, monkeypatch):
    monkeypatch.setattr(parallel, "QUIET_SECONDS", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    started, start = threading.Event(), parallel.progress.Progress.start
    monkeypatch.setattr(
        parallel.progress.Progress, "start", lambda bar: (start(bar), started.set())
    )

    def work(_):
        parallel.parallel_map(abs, [1], cores=1, progressbar=True, label="inner")
        return started.wait(30)

    labels = ["b[bold]", "b[/red]"]
    assert all(parallel.parallel_map(work, [1, 2], cores=1, progressbar=True, label=labels))
    printed = capsys.readouterr().err
    assert all(label in printed for label in labels)
    assert "inner" not in printed
