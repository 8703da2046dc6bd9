"""A map over cores that shows progress when it is slow."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from concurrent.futures import BrokenExecutor
from typing import TypeVar

import joblib
from rich import progress
from rich.console import Console
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Output = TypeVar("Output")

QUIET_SECONDS = 2.0
BATCH = 25  # items for each core

_terminal = threading.Lock()  # held by the outermost bar, since two would overwrite each other


def tracked(
    items: Iterable[Item],
    done: Callable[[Item], int],
    total: int,
    progressbar: bool,
    label: str | Sequence[str],
) -> Iterator[Item]:
    """Pass items on, with a progress bar once they have taken a while.

    `label` describes them all, or each one while it is awaited. Meanwhile BLAS has one thread: the
    matrices are small, and sums then round alike on any `cores`.
    """
    columns = [
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    ]
    # A notebook shows the bar in its own way. Elsewhere, standard output is the user's.
    console = Console(stderr=True)
    bar = progress.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
    )
    labels = iter([label] if isinstance(label, str) else label)
    task = bar.add_task(next(labels, ""), total=total)
    with one_thread, _shown_when_slow(bar) if progressbar else contextlib.nullcontext():
        for item in items:
            yield item
            bar.update(task, completed=done(item), description=next(labels, None))


@contextlib.contextmanager
def _shown_when_slow(bar: progress.Progress) -> Iterator[None]:
    """Start a bar after a quiet spell, even within the first item, unless another is in use."""
    if not _terminal.acquire(blocking=False):
        yield
        return
    timer = threading.Timer(QUIET_SECONDS, bar.start)
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        _terminal.release()
        if timer.is_alive():
            timer.join()
        if bar.live.is_started:
            bar.stop()


class _OneThread:
    """Keeps BLAS to one thread until the last of the calls that overlap has ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._calls = 0
        self._controller: ThreadpoolController | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._controller = self._controller or ThreadpoolController()
                self._limit = self._controller.limit(limits=1)
            self._calls += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limit.restore_original_limits()


one_thread = _OneThread()


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Gather items into lists of at most `size`, making each only when it is needed."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch


def parallel_map(
    function: Callable[[Item], Output],
    items: Iterable[Item],
    *,
    cores: int,
    progressbar: bool,
    label: str | Sequence[str],
    total: int | None = None,
) -> list[Output]:
    """Apply `function` to every item, in order. A failure of any item fails the whole map.

    Items that are made on demand need their `total`. They are made in this thread, a few at a time.
    """
    size = len(items) if isinstance(items, Sized) else BATCH * cores
    call = joblib.delayed(functools.partial(_with_one_thread, function))
    # Arrays go to workers as copies: a read-only memory map is another type to compiled code.
    lazy = joblib.parallel.get_active_backend()[0].supports_return_generator
    parallel = joblib.Parallel(cores, return_as="generator" if lazy else "list", max_nbytes=None)

    def results() -> Generator[Output, None, None]:
        for batch in batched(map(call, items), size):
            yield from parallel(batch)

    try:
        # Closing the generator is what stops the workers, wherever an interrupt lands.
        with parallel, contextlib.closing(results()) as running:
            shown = tracked(
                enumerate(running, 1), lambda pair: pair[0], total or size, progressbar, label
            )
            return [result for _, result in shown]
    except BrokenExecutor as error:
        raise RuntimeError(
            "A worker process died, perhaps for lack of memory, so there is no result. Run it "
            "again with fewer `cores`."
        ) from error


def _with_one_thread(function: Callable[[Item], Output], item: Item) -> Output:
    with one_thread:
        return function(item)
