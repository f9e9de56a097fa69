"""Task execution on local processes or a Dask cluster, independent of task and result types."""

from contextlib import closing
from typing import Any

from mcdm_bc.execution.scheduler import WorkerPool


def open_pool(
    scheduler: Any, *, jobs: int | None, timeout: float | None, has_budget: bool, preload: str
) -> closing[WorkerPool]:
    """Return a `WorkerPool` for `scheduler`: a Dask address, a `Client`, or None for a local pool.

    `timeout` is the time limit per task, in seconds. `jobs` is the worker count, and `has_budget`
    is True if the run has a time budget; both apply only to a local pool. Each worker process
    imports the module named `preload` at startup.
    """
    if scheduler is not None:
        from mcdm_bc.execution.cluster import ClusterPool

        return closing(ClusterPool(scheduler, timeout, preload))
    from mcdm_bc.execution.local import LocalPool

    return closing(LocalPool(jobs, timeout, has_budget, preload))
