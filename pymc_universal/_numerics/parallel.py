"""A map over cores that shows progress when it is slow."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import joblib
from rich import progress
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

QUIET_SECONDS = 2.0


def parallel_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    cores: int,
    progressbar: bool,
    label: str,
) -> list[Result]:
    """Apply `function` to every item, in order. A failure of any item fails the whole map."""
    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    ]
    bar = progress.Progress(*columns, transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task(label, total=len(items))
    start = time.monotonic()
    results = []
    # One BLAS thread everywhere: the matrices are small, and sums then round alike on any `cores`.
    try:
        with threadpool_limits(1), joblib.Parallel(cores, return_as="generator") as parallel:
            for result in parallel(joblib.delayed(function)(item) for item in items):
                results.append(result)
                bar.advance(task)
                if progressbar and time.monotonic() - start > QUIET_SECONDS:
                    bar.start()
    finally:
        if bar.live.is_started:
            bar.stop()
    return results
