"""Dispatching tasks to a pool of workers, and collecting their outcomes."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from mcdm_bc.diagnostics import Diagnostic, Option


@dataclass(frozen=True)
class TaskFailure:
    """The outcome of a failed task. `reason` describes the cause."""

    reason: Diagnostic


@dataclass(frozen=True, kw_only=True)
class Workload[Task, Result]:
    """The callbacks and properties that a pool needs to run and schedule a set of tasks."""

    create_runner: Callable[
        [], Callable[[Task], Result | TaskFailure]
    ]  # pickled once for each worker
    get_affinity: Callable[[Task], Hashable]  # equal for consecutive tasks that share cached work
    get_dependent_tasks: Callable[[Task], set[Task]]  # skipped after the task fails
    get_versions: Callable[[], Mapping[str, str]]  # must be equal on every machine of a cluster
    runs_user_code: bool  # custom code may crash its process
    is_small: bool  # True if the tasks cannot exhaust the memory


class WorkerLostError(Exception):
    """Raised if a worker process exits, or is canceled, during a task."""


class WorkerPool(Protocol):
    def load_workload(self, workload: Workload[Any, Any]) -> None:
        """Send `workload` to each running worker, and to each worker that starts later."""

    def uses_main_process(self) -> bool:
        """Return True if the calling process should run tasks in addition to the workers."""

    def list_workers(self) -> Sequence[Hashable]: ...

    def run_task(self, worker: Any, task: Any) -> Any:
        """Run `task` on `worker`, and return the result.

        The pool still accepts tasks after a `WorkerLostError` or `TimeoutError`.
        """

    def cancel_tasks(self) -> None:
        """Terminate the running tasks. The pool can then load another workload."""

    def close(self) -> None: ...


class TaskQueue[Task, Result]:
    """A thread-safe, work-stealing queue of tasks, in batches that share a cached fold."""

    def __init__(
        self, workload: Workload[Task, Result], tasks: Sequence[Task], share_batches: bool
    ) -> None:
        """Group consecutive `tasks` into batches by `workload.get_affinity`.

        If `share_batches` is True, workers may share a batch, which reduces latency but duplicates
        preprocessing.
        """
        self._workload, self._share_batches = workload, share_batches
        batches = groupby(tasks, workload.get_affinity)
        self._unclaimed_batches = deque(deque(batch) for _, batch in batches)
        self._claimed_batches: dict[Hashable, deque[Task]] = {}
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        with self._lock:
            return any(self._unclaimed_batches) or any(self._claimed_batches.values())

    def pop_task(self, worker: Hashable) -> Task | None:
        worker = None if self._share_batches else worker
        with self._lock:
            while not self._claimed_batches.get(worker):
                if not self._unclaimed_batches:
                    longest_batch = max(self._claimed_batches.values(), key=len, default=None)
                    return longest_batch.pop() if longest_batch else None  # steal from the tail
                self._claimed_batches[worker] = self._unclaimed_batches.popleft()
            return self._claimed_batches[worker].popleft()

    def record_outcome(self, task: Task, outcome: Result | TaskFailure) -> Result | TaskFailure:
        """Return `outcome`. If it is a `TaskFailure`, dequeue the tasks that depend on `task`."""
        if isinstance(outcome, TaskFailure):
            dependent_tasks = self._workload.get_dependent_tasks(task)
            with self._lock:
                for batch in (*self._unclaimed_batches, *self._claimed_batches.values()):
                    for dependent_task in dependent_tasks.intersection(batch):
                        batch.remove(dependent_task)
        return outcome


_MAX_WORKERS = 4_096
_WORKER_POLL_SECONDS = 5


def dispatch_tasks[Task, Result](
    workload: Workload[Task, Result],
    tasks: Sequence[Task],
    pool: WorkerPool,
    deadline: float = math.inf,
) -> Generator[tuple[Task, Result | TaskFailure]]:
    """Run the `tasks` of `workload` on `pool`, and yield each (task, outcome) pair.

    Unfinished tasks are cancelled at `deadline`, a `time.monotonic` value.
    """
    if not tasks:
        return
    pool.load_workload(workload)
    task_queue = TaskQueue(workload, tasks, share_batches=deadline < math.inf)
    local_runner = workload.create_runner() if pool.uses_main_process() else None
    with closing(_DispatchThreads(pool, task_queue)) as dispatch_threads:
        while (task_queue or dispatch_threads) and (
            remaining_seconds := deadline - time.monotonic()
        ) > 0:
            dispatch_threads.start_threads(pool.list_workers())
            if local_runner and (task := task_queue.pop_task(local_runner)) is not None:
                yield task, task_queue.record_outcome(task, local_runner(task))
                yield from dispatch_threads.iter_outcomes(timeout=0)
            else:
                yield from dispatch_threads.iter_outcomes(
                    timeout=min(remaining_seconds, _WORKER_POLL_SECONDS)
                )


class _DispatchThreads[Task, Result]:
    """The threads that send tasks from a `TaskQueue` to a `WorkerPool`, one thread per worker.

    The threads keep dispatching while the main thread runs a task.
    """

    def __init__(self, pool: WorkerPool, queue: TaskQueue[Task, Result]) -> None:
        self._pool, self._queue = pool, queue
        self._executor = ThreadPoolExecutor(_MAX_WORKERS)
        self._available_workers: Collection[Hashable] = ()
        self._active_workers: set[Hashable] = set()
        self._events = SimpleQueue[tuple[Task, Result | TaskFailure] | Future[Hashable]]()
        self._cancel_event = threading.Event()

    def __bool__(self) -> bool:
        return bool(self._active_workers)

    def start_threads(self, workers: Sequence[Hashable]) -> None:
        self._available_workers = set(workers)
        for worker in workers:
            if self._queue and worker not in self._active_workers:
                self._active_workers.add(worker)
                self._executor.submit(self._dispatch_to_worker, worker).add_done_callback(
                    self._events.put
                )

    def iter_outcomes(self, timeout: float) -> Iterator[tuple[Task, Result | TaskFailure]]:
        """Yield the new outcomes, waiting up to `timeout` seconds for the first outcome."""
        with suppress(Empty):
            while self._active_workers:
                event, timeout = self._events.get(timeout=timeout), 0
                if isinstance(event, Future):
                    self._active_workers.remove(event.result())
                else:
                    yield event

    def close(self) -> None:
        self._available_workers = ()
        self._cancel_event.set()
        if self._active_workers:
            self._pool.cancel_tasks()
        self._executor.shutdown(wait=False)

    def _dispatch_to_worker(self, worker: Hashable) -> Hashable:
        while (
            worker in self._available_workers and (task := self._queue.pop_task(worker)) is not None
        ):
            outcome = _run_with_retry(self._pool, worker, task, self._cancel_event)
            self._events.put((task, self._queue.record_outcome(task, outcome)))
        return worker


def _run_with_retry(
    pool: WorkerPool, worker: Hashable, task: object, cancel_event: threading.Event
) -> Any:
    for _ in range(2):  # retry once, since a worker can be killed externally
        try:
            return pool.run_task(worker, task)
        except TimeoutError:
            message = t"failed: one split took longer than {Option('timeout')}"
            return TaskFailure(Diagnostic("task-timeout", message))
        except WorkerLostError:
            if cancel_event.is_set():
                raise
    message = t"failed: its worker died twice, by a crash or for lack of memory"
    return TaskFailure(Diagnostic("worker-lost", message))
