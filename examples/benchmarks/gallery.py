"""Each model of the gallery: its test and summary beside `pm.sample`, its check and an interval.

Run `python gallery.py [CORES] [MODEL ...]`, which prints a table. It takes about half an hour.
Each call is timed in a new process with one thread, after one that fills the compile cache. A call
of ours is stopped after 45 s, and `pm.sample` after 90.
"""

import logging
import multiprocessing
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import bambi
import gallery_libraries  # noqa: F401
import numpy as np
import pymc as pm
from gallery_models import MODELS, build
from threadpoolctl import threadpool_limits

import pymc_universal as pu

LIMIT = 45
CALLS = ("test", "summary", "check", "interval")


def answer(call, name, limit):
    model, null, quantity = build(name)
    options = {"model": model, "potentials": MODELS[name].potentials}
    options |= {"random_seed": 1, "progressbar": False}
    signal.setitimer(signal.ITIMER_VIRTUAL, limit)  # The signal ends the process.
    start = time.process_time()
    try:
        if call == "test":
            found = bool(pu.universal_test(null, **options).reject)
        elif call == "summary":
            found = len(pu.summary(**options).summary())
        elif call == "check":
            found = pu.check_model(**options).reject
        elif call == "interval":
            interval = pu.confidence_set(quantity, **options).interval(quantity)
            found = np.ravel(interval).tolist()
        else:
            few = {"draws": 2, "tune": 2} if call == "warm" else {}
            sample = model.fit if isinstance(model, bambi.Model) else pm.sample
            few |= (
                {} if isinstance(model, bambi.Model) else {"model": getattr(model, "model", model)}
            )
            draws = sample(chains=2, cores=1, progressbar=False, random_seed=1, **few)
            seconds = time.process_time() - start
            return posterior_interval(draws, quantity), seconds
    except (pu.UnsupportedModelError, pu.NullFitError, ValueError):
        found = "refused"
    return found, time.process_time() - start


def posterior_interval(draws, quantity):
    name, _, labels = quantity.rstrip("]").partition("[")
    values = draws.posterior[name]
    for dim, label in zip(values.dims[2:], filter(None, labels.split(", ")), strict=False):
        values = values.isel({dim: list(map(str, values[dim].values)).index(label)})
    return np.quantile(values, [0.025, 0.975]).tolist()


def send_answer(pipe, *arguments):
    warnings.simplefilter("ignore")
    logging.disable()
    with threadpool_limits(1):
        pipe.send(answer(*arguments))


def timed(call, name, limit=LIMIT):
    """Return what a call gave and its seconds, or "stopped" and the limit."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gallery_libraries", "pymc_universal"])
    ours, theirs = context.Pipe()
    process = context.Process(target=send_answer, args=(theirs, call, name, limit))
    process.start()
    process.join()
    if ours.poll():
        return ours.recv()
    return "stopped" if process.exitcode == -signal.SIGVTALRM else "crashed", limit


def row(name):
    timed("test", name)
    calls = {call: timed(call, name) for call in CALLS}
    seconds = {call: each[1] for call, each in calls.items() if each[0] != "refused"}
    ratios = dict.fromkeys(("test", "summary"), np.nan)
    cells = {
        call: f"{s:.1f}" if not isinstance(got, str) else got for call, (got, s) in calls.items()
    }
    if "test" in seconds:
        timed("warm", name, 120)
        sampled, peer = timed("sample", name, 2 * LIMIT)
        if not isinstance(sampled, str) and not isinstance(ends := calls["interval"][0], str):
            cells["width"] = f"{np.ptp(ends) / np.ptp(sampled):.2f}"
        cells["peer"] = sampled if isinstance(sampled, str) else f"{peer:.1f}"
        for call in ratios.keys() & seconds.keys():
            ratios[call] = np.inf if isinstance(calls[call][0], str) else seconds[call] / peer
    line = [f"`{name}`", *(cells.get(column, "") for column in ("peer", *CALLS, "width"))]
    print("|", " | ".join(line), "|", flush=True)
    return {call: each[0] for call, each in calls.items()}, ratios


def main(cores=1, *names):
    names = names or list(MODELS)
    print(
        "| Model | `pm.sample` | Test | Summary | Check | Interval | Width |\n" + "|---" * 7 + "|"
    )
    with ThreadPoolExecutor(int(cores)) as pool:
        answers, ratios = zip(*pool.map(row, names), strict=True)
    for call in CALLS:
        count = sum(not isinstance(each[call], str) for each in answers)
        print(f"{call}: {count} of {len(names)} answered")
    for call in ratios[0]:
        found = np.nanquantile([each[call] for each in ratios], [0.5, 0.9], method="inverted_cdf")
        print(f"{call} over pm.sample: median and 90%", found.round(2))
    tests, checks = ([each[call] for each in answers] for call in ("test", "check"))
    for name, test, check in zip(names, tests, checks, strict=True):
        if MODELS[name].is_false and test is False:
            print(f"{name}: a false null was not rejected")
        if MODELS[name].is_right and check is True:
            print(f"{name}: a right model was rejected")


if __name__ == "__main__":
    main(*sys.argv[1:])
