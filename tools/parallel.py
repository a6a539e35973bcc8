"""Runs long work in this process, in local processes or on a Dask cluster, and shows its progress."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from jitir.errors import JitirError, UsageError

if TYPE_CHECKING:
    from tqdm import tqdm

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_CONNECT_SECONDS = 10
_MOST_JOBS = 4096


class Parcel(Generic[_Item]):
    """A kernel for a worker, which must import the modules that register its functions before it unpickles."""

    def __init__(self, value: _Item, imports: Iterable[str] = ()) -> None:
        self._pickled, self._imports = pickle.dumps(value), tuple(imports)

    def open(self) -> _Item:
        for name in self._imports:
            import_module(name)
        return pickle.loads(self._pickled)  # type: ignore[no-any-return]


def add_parallel_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running in parallel").add_mutually_exclusive_group()
    group.add_argument("--jobs", type=int, default=1, metavar="N", help="use N local processes (default: 1)")
    group.add_argument("--scheduler", metavar="ADDRESS", help="use a Dask cluster whose workers have jitir installed")


def open_executor(jobs: int = 1, scheduler: str | None = None) -> AbstractContextManager[Executor]:
    """The Dask cluster at `scheduler`, or else `jobs` local processes. One job runs in this process.

    An exception in the block, such as Ctrl-C, drops the unfinished work at once. Other processes start
    afresh: a task must pickle, and must itself import any module that registers a target or an intrinsic.
    """
    if not 1 <= jobs <= _MOST_JOBS:
        raise UsageError(f"--jobs must be at least 1 and at most {_MOST_JOBS}, got {jobs}")
    if scheduler is not None:
        return _dask_cluster(scheduler)
    return nullcontext(_InProcess()) if jobs == 1 else _local_processes(jobs)


def as_finished(
    executor: Executor, function: Callable[[_Item], _Result], items: Iterable[_Item], ahead: int = 1024
) -> Iterator[tuple[_Item, Future[_Result]]]:
    """Each item with its finished future, as soon as there is one.

    Items are drawn only as they are submitted, with at most `ahead` unfinished, so they may be endless.
    One that cannot be submitted comes back as failed.
    """
    waiting: dict[Future[_Result], _Item] = {}
    finished: SimpleQueue[Future[_Result]] = SimpleQueue()
    for item in items:
        try:
            future = executor.submit(function, item)
        except Exception as error:  # A worker has died, or the cluster has gone.
            future = Future()
            future.set_exception(error)
        waiting[future] = item
        future.add_done_callback(finished.put)
        while len(waiting) >= ahead or not finished.empty():
            future = finished.get()
            yield waiting.pop(future), future
    while waiting:
        future = finished.get()
        yield waiting.pop(future), future


def progress_bar(total: float | None, unit: str, shown: bool = True) -> tqdm[NoReturn]:
    """A context manager with `update(n)`. It draws on standard error, and only if that is a terminal."""
    from tqdm import tqdm

    return tqdm(total=total, unit=unit, leave=False, disable=None if shown else True)


class _InProcess(Executor):
    """Runs each task as it is submitted."""

    def submit(self, function: Callable[..., _Result], /, *args: Any, **keywords: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        try:
            future.set_result(function(*args, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future


@contextmanager
def _local_processes(jobs: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")  # A fork is unsafe once any thread has started.
    lifeline, our_end = context.Pipe(duplex=False)
    executor = ProcessPoolExecutor(jobs, context, initializer=_start_worker, initargs=(lifeline,))
    with lifeline, our_end:
        try:
            yield executor
        except BaseException:
            our_end.close()
            executor.shutdown(cancel_futures=True)
            raise
        executor.shutdown()


def _start_worker(lifeline: Connection) -> None:
    """A worker leaves Ctrl-C to its parent, and ends when the parent closes the lifeline or dies."""

    def end_with_parent() -> None:
        wait([lifeline])
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


@contextmanager
def _dask_cluster(address: str) -> Iterator[Executor]:
    if not address:
        raise UsageError("--scheduler needs the address of a Dask scheduler")
    try:
        from distributed import Client
    except ImportError:
        raise UsageError("--scheduler needs Dask; in jitir's folder, run: pip install -e '.[dask]'") from None
    connect: Any = Client  # Dask has no annotations for it.
    try:
        client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    try:
        try:
            client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        except TimeoutError:
            raise UsageError(f"the Dask scheduler at {address} has had no worker for {_CONNECT_SECONDS} s") from None
        executor = client.get_executor(pure=False)
        yield executor
        executor.shutdown()
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise JitirError(f"the Dask scheduler at {address} has gone") from None
    finally:
        client.close()  # The cluster goes on, and forgets this client's tasks.
