"""Work that is spread over processes or a cluster gives the serial result, or fails clearly."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import joblib
import numpy as np
import psutil
import pymc as pm
import pytest
from distributed import Client, LocalCluster
from helpers import mixture_model, normal_model

import pymc_universal as pu

Y = np.random.default_rng(0).gumbel(1, 1, 80)


@pytest.fixture(scope="module")
def calls():
    def logp(value, mu, beta):
        return -(value - mu) / beta - pm.math.exp(-(value - mu) / beta) - pm.math.log(beta)

    def random(mu, beta, rng, size):
        return rng.gumbel(mu, beta, size)

    with pm.Model() as custom:
        pm.CustomDist(
            "y", pm.Normal("mu"), pm.HalfNormal("beta"), logp=logp, random=random, observed=Y
        )
    one, two, truth = normal_model(Y), mixture_model(Y, 2), {"mu": 1, "beta": 1}

    def run(cores):
        few = {"random_seed": 0, "cores": cores, "splits": 3}
        return [
            pu.split_lrt({"mu": 0}, model=custom, **few).log_e_values,
            pu.split_lrt(one, model=two, **few).log_e_values,
            pu.confidence_set(["mu", "sigma"], model=one, **few).summary()["upper"],
            pu.simulate_power({"mu": 0}, model=custom, truth=truth, n_sims=3, **few).log_e_values,
            pu.check_model(one, **few).log_e_values,
            pu.invariant_test(one, model=two, **few).log_e_values,
            pu.monte_carlo_lrt(
                {"mu": 0}, model=custom, draws=5, random_seed=0, cores=cores
            ).simulated,
        ]

    return run, np.concatenate(run(1))


@pytest.mark.long
def test_processes(calls):
    run, serial = calls
    np.testing.assert_array_equal(np.concatenate(run(2)), serial)


@contextlib.contextmanager
def dask_cluster(folder):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, scheduler_port=0, **options) as cluster,
        Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        yield client


@pytest.mark.long
def test_a_dask_cluster(calls, tmp_path):
    run, serial = calls
    with dask_cluster(tmp_path) as client:
        np.testing.assert_array_equal(np.concatenate(run(2)), serial)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_worker_that_dies_fails_the_call():
    parent = os.getpid()

    def estimator(d1):
        if d1[0] > 0 and os.getpid() != parent:
            os._exit(1)
        return {"mu": 1, "sigma": 1}

    with pytest.raises(RuntimeError, match="A worker process died"):
        pu.split_lrt({"mu": 0}, model=normal_model(Y), estimator=estimator, cores=2, random_seed=0)


@pytest.mark.long
def test_a_dask_worker_that_dies_is_replaced(tmp_path):
    parent, flag = os.getpid(), tmp_path / "died"

    def estimator(d1):
        if os.getpid() != parent and not flag.exists():
            flag.touch()
            os._exit(1)
        return {"mu": d1[0] / 10, "sigma": 1}

    options = {"model": normal_model(Y), "estimator": estimator, "splits": 6, "random_seed": 0}
    with dask_cluster(tmp_path):
        found = pu.split_lrt({"mu": 0}, cores=2, **options)
    assert flag.exists()
    np.testing.assert_array_equal(
        found.log_e_values, pu.split_lrt({"mu": 0}, **options).log_e_values
    )


INTERRUPTED = """
import pathlib, signal, sys, time, pymc as pm, pymc_universal as pu
signal.signal(signal.SIGINT, signal.default_int_handler)
folder = pathlib.Path(sys.argv[1])

def estimator(d1):
    import os
    (folder / str(os.getpid())).touch()
    time.sleep(3600)

with pm.Model():
    pm.Normal("y", pm.Normal("mu"), 1, observed=range(20))
    try:
        pu.split_lrt({"mu": 0}, estimator=estimator, cores=2)
    except KeyboardInterrupt as kept:
        print("stopped", flush=True)
        input()
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_interrupt_leaves_no_workers(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED, tmp_path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        while len(workers := list(tmp_path.iterdir())) < 2 and child.poll() is None:
            time.sleep(0.1)
        # As in a notebook, only the parent is signalled, and it lives on.
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == "stopped\n"
        alive = [each.name for each in workers if psutil.pid_exists(int(each.name))]
        child.communicate("\n")
    assert not alive
