"""A call leaves the process as it found it."""

import gc
import logging
import os
import random
import sys
import warnings

import matplotlib as mpl
import numpy as np
import pymc as pm
import pytensor
import pytest
import threadpoolctl
import xarray as xr
from saved_results import RESULTS, RUNS

import pymc_universal as pu

# PyTensor looks for BLAS when the last is first read, which touches the process's state.
FLAGS = ["floatX", "mode", "linker", "optimizer", "cxx", "traceback__limit", "blas__ldflags"]
KINDS = ["split", "universal", "set", "check", "power", "prediction_set", "band", "randomization"]


def state():
    loggers = [logging.getLogger(name) for name in (None, "pymc", "pytensor", "bambi")]
    return {
        "pytensor": {name: getattr(pytensor.config, name) for name in FLAGS},
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "warnings": list(warnings.filters),
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "random": random.getstate(),
        "loggers": [(each.level, each.disabled, list(each.handlers)) for each in loggers],
        "matplotlib": {key: value for key, value in mpl.rcParams.items() if key != "backend"},
        "threads": {each["num_threads"] for each in threadpoolctl.threadpool_info()},
        "xarray": dict(xr.get_options()),
        "process": (dict(os.environ), sys.getrecursionlimit(), sys.stdout, sys.stderr),
        "model": pm.Model.get_context(error_if_none=False),
    }


@pytest.mark.filterwarnings("ignore::pymc_universal.SamplingWarning")
@pytest.mark.parametrize("kind", [*KINDS, "sampled_run"])
def test_a_call_changes_no_global_state(kind, tmp_path, monkeypatch):
    switches = []
    monkeypatch.setattr(gc, "disable", lambda: switches.append("off"))
    before = state()
    result = RESULTS[kind]() if kind in RESULTS else RUNS[kind](30)
    result.save(tmp_path / "result.nc")
    pu.load(tmp_path / "result.nc").plot()
    assert state() == before
    assert not switches
