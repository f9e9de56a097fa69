"""A pool of local worker processes, in which the main process may also run tasks."""

import gc
import os
import pickle
import signal
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
from loky import cpu_count
from loky.backend import get_context

from mcdm_bc.diagnostics import Cell
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.execution.scheduler import WorkerLostError, Workload

_SINGLE_THREAD_ENV = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


class WorkerProcess:
    """A local worker process, which can be terminated independently of other workers.

    The process is started by loky, so a script needs no `__main__` guard. loky's executor is
    not used, because it reports a large cached fold as a memory leak and restarts the worker.
    """

    def __init__(self, preload_module: str) -> None:
        context = get_context("loky")
        self._pipe, child_pipe = context.Pipe()
        # Nothing is sent on this pipe. Its EOF tells the worker that the parent has exited.
        sentinel_reader, self._sentinel_writer = context.Pipe(duplex=False)
        self._process = context.Process(
            target=_serve_tasks,
            args=(child_pipe, sentinel_reader, preload_module),
            env=_SINGLE_THREAD_ENV,
        )
        self._process.start()
        child_pipe.close()
        sentinel_reader.close()
        self._pickled_factory: bytes | None = None

    @property
    def has_started(self) -> bool:
        return self._pickled_factory is not None or bool(self._pipe.poll())

    def run_task(self, pickled_factory: bytes, task: object, timeout: float | None) -> Any:
        try:
            if self._pickled_factory is None:
                self._pipe.recv()
            # The factory changes for the first workload, and for each later dataset.
            if self._pickled_factory is not pickled_factory:
                self._pickled_factory = pickled_factory
                self._pipe.send(pickled_factory)
                if error_message := self._pipe.recv():
                    raise InputError(
                        "unloadable-estimator",
                        t"a worker cannot load the custom estimator: {Cell(error_message)}",
                    )
            self._pipe.send(task)
            if self._pipe.poll(timeout):
                return self._pipe.recv()
        except (EOFError, OSError) as error:
            raise WorkerLostError from error
        raise TimeoutError

    def terminate(self) -> None:
        self._process.terminate()
        self._sentinel_writer.close()
        self._process.join()


def _serve_tasks(connection: Connection, sentinel_reader: Connection, preload_module: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    threading.Thread(target=_exit_with_parent, args=(sentinel_reader,), daemon=True).start()
    os.dup2(2, 1)  # keeps an estimator's output out of the command's stdout
    gc.disable()
    import_module(preload_module)
    gc.freeze()
    gc.enable()
    with suppress(EOFError, OSError):
        connection.send("started")
        task_runner: Any = None
        while True:
            message = connection.recv()
            if not isinstance(message, bytes):
                connection.send(task_runner(message))
                continue
            try:
                task_runner = cloudpickle.loads(message)()
            except Exception as error:  # unpickling executes estimator code
                connection.send(summarize_error(error))
                return
            connection.send(None)


def _exit_with_parent(sentinel_reader: Connection) -> None:
    with suppress(EOFError, OSError):
        sentinel_reader.recv()
    os._exit(1)


_MAX_PRESTARTED_WORKERS = 4  # started early, so that their imports overlap with data loading


class LocalPool:
    def __init__(
        self, jobs: int | None, timeout: float | None, has_budget: bool, preload_module: str
    ) -> None:
        self._job_count, self._timeout = jobs or cpu_count(), timeout
        self._preload_module = preload_module
        self._has_time_limit = has_budget or timeout is not None
        worker_count = self._job_count if self._has_time_limit else self._job_count - 1
        self._workers = {
            worker_index: WorkerProcess(preload_module)
            for worker_index in range(min(worker_count, _MAX_PRESTARTED_WORKERS))
        }
        self._is_canceled = False
        self._lock = threading.Lock()

    def load_workload(self, workload: Workload[Any, Any]) -> None:
        # Only a worker process can be timed out, or can isolate a crash or an out-of-memory error.
        # Otherwise, using the main process saves one worker's import time.
        can_run_in_process = not self._has_time_limit and not workload.runs_user_code
        self._uses_main_process = can_run_in_process and (self._job_count == 1 or workload.is_small)
        self._is_canceled = False
        try:
            is_single_process = self._uses_main_process and self._job_count == 1
            self._pickled_factory = (
                b"" if is_single_process else cloudpickle.dumps(workload.create_runner)
            )
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                "unpicklable-estimator",
                t"the custom estimator cannot be sent to a worker: {Cell(str(error))}",
            ) from error

    def uses_main_process(self) -> bool:
        return self._uses_main_process

    def list_workers(self) -> Sequence[int]:
        if not self._uses_main_process:
            return range(self._job_count)
        # A small study can complete before a worker has imported its libraries.
        with self._lock:
            is_loading = [not process.has_started for process in self._workers.values()]
        return () if is_loading and all(is_loading) else range(self._job_count - 1)

    def run_task(self, worker_index: int, task: object) -> Any:
        with self._lock:
            if self._is_canceled:
                raise WorkerLostError
            if worker_index not in self._workers:
                self._workers[worker_index] = WorkerProcess(self._preload_module)
            process = self._workers[worker_index]
        try:
            return process.run_task(self._pickled_factory, task, self._timeout)
        except WorkerLostError, TimeoutError:
            if self._workers.get(worker_index) is process:
                self._terminate_worker(worker_index)
            raise

    def cancel_tasks(self) -> None:
        with self._lock:
            self._is_canceled = True
        for worker_index in list(self._workers):
            self._terminate_worker(worker_index)

    def close(self) -> None:
        self.cancel_tasks()

    def _terminate_worker(self, worker_index: int) -> None:
        with self._lock:
            process = self._workers.pop(worker_index, None)
        if process:
            process.terminate()
