"""Each model of the gallery: its test beside `pm.sample`, its check and an interval.

Run `python gallery.py [CORES] [MODEL ...]`, which prints a table. It takes about a quarter of an
hour. Each call is timed in a new process with one thread, after one that fills the compile
cache. A call of ours is stopped after 45 s, and `pm.sample` once it has taken ten times our test.
"""

import logging
import multiprocessing
import signal
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
from gallery_models import MODELS, build
from threadpoolctl import threadpool_limits

import pymc_universal as pu

LIMIT = 45


def answer(call, name, limit):
    model, null, quantity = build(name)
    options = {"model": model, "potentials": MODELS[name].potentials}
    options |= {"random_seed": 1, "progressbar": False}
    signal.setitimer(signal.ITIMER_VIRTUAL, limit)  # The signal ends the process.
    start = time.process_time()
    try:
        if call == "test":
            found = pu.universal_test(null, **options).log_e_value
        elif call == "check":
            found = pu.check_model(**options).reject
        elif call == "interval":
            found = np.ravel(pu.confidence_set(quantity, **options).interval(quantity))
        else:
            few = {"draws": 2, "tune": 2} if call == "warm" else {}
            sample = pm.sample if isinstance(model, pm.Model) else lambda model, **k: model.fit(**k)
            found = bool(sample(model=model, chains=2, cores=1, progressbar=False, **few))
    except (pu.UnsupportedModelError, pu.NullFitError, ValueError):
        found = "refused"
    return found, time.process_time() - start


def send_answer(pipe, *arguments):
    warnings.simplefilter("ignore")
    logging.disable()
    with threadpool_limits(1):
        pipe.send(answer(*arguments))


def timed(call, name, limit=LIMIT):
    """Return what a call gave and its seconds, or "stopped" and the limit."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gallery_models", "pymc_universal"])
    ours, theirs = context.Pipe()
    process = context.Process(target=send_answer, args=(theirs, call, name, limit))
    process.start()
    process.join()
    return ours.recv() if ours.poll() else ("stopped", limit)


def row(name):
    timed("test", name)
    (log_e, seconds), ratio = timed("test", name), np.nan
    if not isinstance(log_e, str):
        timed("warm", name, 120)
        sampled, peer = timed("sample", name, max(10 * seconds, 5))
        ratio = seconds / peer
    check, interval = timed("check", name), timed("interval", name)
    words = [
        log_e if isinstance(log_e, str) else f"{log_e:.1f}",
        "" if np.isnan(ratio) else f"{'under ' * (sampled == 'stopped')}{ratio:.2f}",
        check[0] if isinstance(check[0], str) else ("passed", "rejected")[check[0]],
        interval[0] if isinstance(interval[0], str) else "[{:.3g}, {:.3g}]".format(*interval[0]),
    ]
    cells = [name, words[0], f"{seconds:.1f}", words[1], words[2], f"{check[1]:.1f}", words[3]]
    print("|", " | ".join([*cells, f"{interval[1]:.1f}"]), "|", flush=True)
    return log_e, ratio, check[0], interval[0], interval[1] / seconds


def main(cores=1, *names):
    names = names or list(MODELS)
    print("| Model | log e | s | Over pm.sample | Check | s | Interval | s |\n" + "|---" * 8 + "|")
    with ThreadPoolExecutor(int(cores)) as pool:
        logs, ratios, checks, intervals, costs = zip(*pool.map(row, names), strict=True)
    for what, found in (("tests", logs), ("checks", checks), ("intervals", intervals)):
        print(f"{sum(not isinstance(each, str) for each in found)} of {len(names)} {what}")
    print("Time over pm.sample's: median and 90%", np.nanquantile(ratios, [0.5, 0.9]).round(2))
    found = [cost for cost, each in zip(costs, intervals, strict=True) if not isinstance(each, str)]
    print(f"An interval over its test: median {np.median(found):.1f}")
    for name, log_e, check in zip(names, logs, checks, strict=True):
        if MODELS[name].is_false and not isinstance(log_e, str) and log_e < np.log(20):
            print(f"{name}: a false null was not rejected")
        if MODELS[name].is_right and check is True:
            print(f"{name}: a right model was rejected")


if __name__ == "__main__":
    main(*sys.argv[1:])
