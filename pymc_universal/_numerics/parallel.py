"""A map over cores that shows progress when it is slow."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import joblib
from rich import progress
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

QUIET_SECONDS = 2.0


def tracked(
    items: Iterable[Item], done: Callable[[Item], int], total: int, progressbar: bool, label: str
) -> Iterator[Item]:
    """Pass items on, with a progress bar once they have taken a while.

    Meanwhile BLAS has one thread: the matrices are small, and sums then round alike on any `cores`.
    """
    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    ]
    bar = progress.Progress(*columns, transient=True, redirect_stdout=False, redirect_stderr=False)
    task = bar.add_task(label, total=total)
    start = time.monotonic()
    try:
        with _threads().limit(limits=1):
            for item in items:
                yield item
                bar.update(task, completed=done(item))
                if progressbar and time.monotonic() - start > QUIET_SECONDS:
                    bar.start()
    finally:
        if bar.live.is_started:
            bar.stop()


@functools.cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()


def parallel_map(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    cores: int,
    progressbar: bool,
    label: str,
) -> list[Result]:
    """Apply `function` to every item, in order. A failure of any item fails the whole map."""
    # Arrays go to workers as copies: a read-only memory map is another type to compiled code.
    with joblib.Parallel(cores, return_as="generator", max_nbytes=None) as parallel:
        results = enumerate(parallel(joblib.delayed(function)(item) for item in items), 1)
        shown = tracked(results, lambda pair: pair[0], len(items), progressbar, label)
        return [result for _, result in shown]
