"""A worker pool on a Dask cluster, which may be shared with other users.

Each Dask thread only waits for a child process that runs the task. The timeout starts when the
child process receives the task. The child process can be terminated or crash without affecting the
Dask worker or the worker's other tasks.
"""

import asyncio
import logging
import multiprocessing
import pickle
import threading
import uuid
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property
from typing import Any

import cloudpickle

from mcdm_bc.diagnostics import Cell
from mcdm_bc.exceptions import InputError
from mcdm_bc.execution.local import WorkerProcess
from mcdm_bc.execution.scheduler import WorkerLostError, Workload

try:
    import distributed
except ImportError as error:
    raise InputError(
        "missing-dependency",
        t'a scheduler needs Dask. In the project directory, run: pip install ".[dask]"',
    ) from error

WorkerThread = tuple[str, int]  # a Dask worker's address and a thread index

_CONNECT_TIMEOUT_SECONDS = 5
_WORKER_TIMEOUT_SECONDS = 60
_CLIENT_POLL_SECONDS = 0.5
_DISCONNECT_ERRORS = (OSError, AttributeError, RuntimeError)  # a closed client has no scheduler
_PROCESS_START_LOCK = threading.Lock()


class ClusterPool:
    def __init__(self, scheduler: Any, timeout: float | None, preload_module: str) -> None:
        self._timeout, self._preload_module = timeout, preload_module
        self._owns_client = not isinstance(scheduler, distributed.Client)
        self._client: Any = _connect_client(scheduler) if self._owns_client else scheduler
        self._plugin_name: str | None = None  # None while no workload is loaded
        self._futures: set[Any] = set()
        self._lock = threading.Lock()

    def load_workload(self, workload: Workload[Any, Any]) -> None:
        self.cancel_tasks()
        self._plugin_name = f"mcdm-bc-{uuid.uuid4().hex}"
        try:
            pickled_plugin = pickle.dumps(_WorkloadPlugin(workload, self._preload_module))
            self._client.run_on_scheduler(
                _register_plugin, self._plugin_name, self._client.id, pickled_plugin
            )
        except Exception as error:  # Dask re-raises any remote exception
            raise InputError(
                "cluster-load-failed",
                t"the cluster cannot load the study ({Cell(str(error))}). Install mcdm-bc, and the "
                t"libraries of any custom estimators, on the scheduler and on every worker.",
            ) from error

    def uses_main_process(self) -> bool:
        return False

    def list_workers(self) -> Sequence[WorkerThread]:
        try:
            if not (thread_counts := self._client.nthreads()):
                self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
                thread_counts = self._client.nthreads()
        except TimeoutError as error:
            raise InputError(
                "no-cluster-workers",
                t"the scheduler has had no worker for {_WORKER_TIMEOUT_SECONDS} s. Start one with "
                t"`dask worker ADDRESS`, and run the same command again.",
            ) from error
        except _DISCONNECT_ERRORS as error:
            raise InputError(
                "scheduler-disconnected",
                t"the connection to the scheduler was lost. The same command resumes the run.",
            ) from error
        return [
            (address, thread_index)
            for address, thread_count in thread_counts.items()
            for thread_index in range(thread_count)
        ]

    def run_task(self, worker: WorkerThread, task: object) -> Any:
        with self._lock:
            if self._plugin_name is None:
                raise WorkerLostError
            # If that Dask worker exits or is busy, Dask reassigns the task.
            future = self._client.submit(
                _run_task_on_worker,
                self._plugin_name,
                worker,
                task,
                self._timeout,
                key=f"mcdm-bc-{uuid.uuid4().hex}",
                workers=[worker[0]],
                allow_other_workers=True,
            )
            self._futures.add(future)
        try:
            return future.result()
        except (distributed.KilledWorker, CancelledError) as error:
            raise WorkerLostError from error
        finally:
            with self._lock:
                self._futures.discard(future)
            future.release()

    def cancel_tasks(self) -> None:
        with self._lock:
            plugin_name, self._plugin_name = self._plugin_name, None
            pending_futures = list(self._futures)
        if plugin_name:
            # The plugin may never have been registered.
            with suppress(ValueError, KeyError, *_DISCONNECT_ERRORS):
                self._client.cancel(pending_futures)
                self._client.unregister_worker_plugin(plugin_name)

    def close(self) -> None:
        self.cancel_tasks()
        if self._owns_client:
            self._client.close()


def _connect_client(address: str) -> Any:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    client_class: Any = distributed.Client  # its constructor has no annotations
    try:
        return client_class(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            "scheduler-unreachable",
            t"no Dask scheduler responds at {address} ({error}). Check the address, which looks "
            t"like tcp://HOST:8786, and that `dask scheduler` is running.",
        ) from error


# On the scheduler

_cleanup_tasks: set[asyncio.Task[None]] = set()  # the event loop holds only weak references


async def _register_plugin(
    plugin_name: str, client_id: str, pickled_plugin: bytes, dask_scheduler: Any
) -> None:
    """Register `pickled_plugin` as `plugin_name` until `client_id` disconnects.

    The removal runs on `dask_scheduler`, because a killed client cannot unregister the plugin.
    """
    try:
        await dask_scheduler.register_worker_plugin(
            None, pickled_plugin, plugin_name, idempotent=False
        )
    finally:  # scheduled last, so that the removal cannot precede the registration
        cleanup_task = asyncio.create_task(
            _unregister_on_disconnect(plugin_name, client_id, dask_scheduler)
        )
        _cleanup_tasks.add(cleanup_task)
        cleanup_task.add_done_callback(_cleanup_tasks.discard)


async def _unregister_on_disconnect(plugin_name: str, client_id: str, scheduler: Any) -> None:
    while plugin_name in scheduler.worker_plugins:
        if client_id in scheduler.clients:
            await asyncio.sleep(_CLIENT_POLL_SECONDS)
        else:
            await scheduler.unregister_worker_plugin(None, plugin_name)


# On each Dask worker


class _WorkloadPlugin(distributed.WorkerPlugin):
    """A Dask plugin that owns the workload and its child processes.

    Dask also sends the plugin to each worker that joins or restarts.
    """

    def __init__(self, workload: Workload[Any, Any], preload_module: str) -> None:
        self._pickled_factory, self._preload_module = (
            cloudpickle.dumps(workload.create_runner),
            preload_module,
        )
        self._get_versions, self._versions = workload.get_versions, workload.get_versions()

    def setup(self, worker: Any) -> None:
        self._idle_processes: dict[WorkerThread, WorkerProcess] = {}
        self._busy_processes: set[WorkerProcess] = set()
        self._is_closed = False
        self._lock = threading.Lock()

    @cached_property
    def version_mismatches(self) -> list[str]:
        return [
            f"{package_name} {version}, not {self._versions[package_name]}"
            for package_name, version in self._get_versions().items()
            if version != self._versions[package_name] and package_name != "python"
        ]

    def run_task(self, worker_thread: WorkerThread, task: object, timeout: float | None) -> Any:
        with self._lock:
            if self._is_closed:
                raise WorkerLostError
            # Prefer the thread's previous process, which has the fold cached. A reassigned task
            # uses any idle process.
            process = self._idle_processes.pop(worker_thread, None)
            process = process or (
                self._idle_processes.popitem()[1]
                if self._idle_processes
                else _start_process(self._preload_module)
            )
            self._busy_processes.add(process)
        try:
            outcome = process.run_task(self._pickled_factory, task, timeout)
        except Exception:
            with self._lock:
                self._busy_processes.discard(process)
                process.terminate()
            raise
        with self._lock:
            self._busy_processes.discard(process)
            self._idle_processes[worker_thread] = process
        return outcome

    def teardown(self, worker: Any) -> None:
        with self._lock:
            self._is_closed = True
            for process in (*self._idle_processes.values(), *self._busy_processes):
                process.terminate()


def _start_process(preload_module: str) -> WorkerProcess:
    # A Dask worker is a daemon process, and `multiprocessing` forbids daemons to have children.
    # Clearing the flag is safe, because a `WorkerProcess` exits with its parent.
    current_process = multiprocessing.current_process()
    with _PROCESS_START_LOCK:
        was_daemon, current_process.daemon = current_process.daemon, False
        try:
            return WorkerProcess(preload_module)
        finally:
            current_process.daemon = was_daemon


def _run_task_on_worker(
    plugin_name: str, worker_thread: WorkerThread, task: object, timeout: float | None
) -> Any:
    worker = distributed.get_worker()
    plugin: Any = worker.plugins.get(plugin_name)
    if plugin is None:  # the run has ended
        raise WorkerLostError
    if plugin.version_mismatches:
        raise InputError(
            "version-mismatch",
            t"worker {worker.address} has {'; '.join(plugin.version_mismatches)}. Results would "
            t"differ between machines: install the same versions on all of them.",
        )
    return plugin.run_task(worker_thread, task, timeout)
