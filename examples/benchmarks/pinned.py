"""Compare the seeded results of the gallery and of a grid of regressions with `pinned.json`.

Run `python pinned.py [MODEL ...]` after a change that should leave results as they are. It prints
each one that has moved. With `--write` first, it records them.
"""

import itertools
import json
import logging
import sys
import warnings
from pathlib import Path

import gallery_models
import numpy as np
from regression_models import FAMILIES, PRIORS, regression, simulate

import pymc_universal as pu

FILE = Path(__file__).with_suffix(".json")
QUIET = {"random_seed": 1, "progressbar": False}
GRID = {
    f"{family}-{prior}": (family, prior) for family, prior in itertools.product(FAMILIES, PRIORS)
}
SLOW = {
    "gamma_frailty",
    "measurement_error",
    "predator_and_prey",
    "count_meta_analysis",
    "disease_map",
}
#: A posterior mode is found to a thousandth of a nat, which moves a log e-value by this much.
LOG_E_TOLERANCE = 0.1
END_TOLERANCE = 0.01  # of an interval's width


def results(name):
    if name in GRID:
        family, prior = GRID[name]
        model = regression(family, prior, *simulate(family, np.random.default_rng(0)))
        null, quantity, options = {"b": {2: 0}}, "b[2]", QUIET | {"model": model}
    else:
        model, null, quantity = gallery_models.build(name)
        options = QUIET | {"model": model, "potentials": gallery_models.MODELS[name].potentials}
    calls = {
        "test": lambda: pu.universal_test(null, method="e_value", **options).log_e_value,
        "interval": lambda: pu.confidence_set(quantity, method="e_value", **options).interval(
            quantity
        ),
    }
    if name in GRID:
        calls["split"] = lambda: pu.split_lrt(null, **options).log_e_value
    found = {}
    for what, call in calls.items():
        try:
            found[what] = [float(f"{value:.6g}") for value in np.ravel(call())]
        except (pu.UnsupportedModelError, pu.NullFitError, ValueError):
            found[what] = []
    return found


def has_moved(what, old, new):
    if len(old) != len(new):
        return True
    if what != "interval":
        return not np.allclose(old, new, rtol=1e-3, atol=LOG_E_TOLERANCE)
    width = np.ptp(old) if len(old) and np.isfinite(old).all() else 0
    return not np.allclose(old, new, rtol=1e-3, atol=END_TOLERANCE * width)


def main(*names):
    writes = names[:1] == ("--write",)
    names = names[writes:] or [*GRID, *(each for each in gallery_models.MODELS if each not in SLOW)]
    pinned = json.loads(FILE.read_text()) if FILE.exists() else {}
    for name in names:
        found = results(name)
        for what, old in pinned.get(name, {}).items():
            if has_moved(what, old, found[what]):
                print(f"{name}, {what}: {old} is now {found[what]}", flush=True)
        if writes:
            pinned[name] = found
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pinned.items())
            FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
