"""Runs on a shared Dask cluster on the loopback interface."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import distributed
import numpy as np
import psutil
import pytest

import mcdm_bc
from mcdm_bc.diagnostics import Option
from mcdm_bc.evaluation import TASK_MODULE, tasks
from mcdm_bc.execution import cluster
from mcdm_bc.execution.scheduler import WorkerLostError
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic
from tests.evaluation import faulty_estimators
from tests.evaluation.processes import (
    assert_same_matrix,
    get_cached_task_mtimes,
    is_alive,
    start_process,
    wait_for_success,
    wait_until,
    write_study,
)

pytestmark = pytest.mark.slow


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def start_cluster(*thread_counts):
    address = f"tcp://127.0.0.1:{(port := find_free_port())}"
    loopback_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    commands = [
        ["scheduler", "--port", port],
        *(["worker", address, "--nthreads", n] for n in thread_counts),
    ]
    popen_options = {"stderr": subprocess.DEVNULL, "start_new_session": True}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, command), *loopback_flags], **popen_options
        )
        for command in commands
    ]
    try:
        with distributed.Client(address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(len(thread_counts), timeout=90)
            yield client, processes[1:]
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture(scope="module")
def client():
    """A client of a cluster that has one worker with two threads."""
    with start_cluster(2) as (client, _):
        yield client


@contextmanager
def occupy_threads(client, thread_count):
    """Block `thread_count` threads with another user's tasks, and assert that none is restarted."""
    release_event, pid_queue = distributed.Event(client=client), distributed.Queue(client=client)

    def block_thread():
        pid_queue.put(os.getpid())
        release_event.wait()
        return os.getpid()

    futures = [client.submit(block_thread, pure=False) for _ in range(thread_count)]
    initial_pids = [pid_queue.get(timeout=60) for _ in futures]
    try:
        yield
    finally:
        release_event.set()
    assert client.gather(futures) == initial_pids


def list_task_processes(client):
    workers = map(psutil.Process, client.run(os.getpid).values())
    children = [child for worker in workers for child in worker.children() if is_alive(child)]
    return [child for child in children if "LokyProcess" in " ".join(child.cmdline())]


def list_run_resources(client):
    """Return the plugins, tasks and processes that runs have on the cluster."""
    resource_names = client.run_on_scheduler(
        lambda dask_scheduler: [*dask_scheduler.worker_plugins, *dask_scheduler.tasks]
    )
    names_by_worker = client.run(
        lambda dask_worker: [*dask_worker.plugins, *dask_worker.state.tasks]
    )
    resource_names += [name for names in names_by_worker.values() for name in names]
    return [name for name in resource_names if "mcdm" in name] + list_task_processes(client)


def count_running_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executing_count).values())


def test_cluster_matrix_equals_local_matrix_even_if_a_worker_is_killed(reference_run, tmp_path):
    study, expected = reference_run
    with start_cluster(1, 1) as (client, workers):
        mcdm_bc.evaluate(study, scheduler=client, out=tmp_path / "intact")
        assert_same_matrix(tmp_path / "intact", expected)
        wait_until(lambda: not list_run_resources(client), timeout=15)

        process = start_process(
            "run", study, "--scheduler", client.scheduler.address, "--out", tmp_path / "killed"
        )
        wait_until(lambda: len(get_cached_task_mtimes(tmp_path / "killed")) >= 10)
        os.killpg(workers[0].pid, signal.SIGKILL)
        assert len(get_cached_task_mtimes(tmp_path / "killed")) < 60
        wait_for_success(process)
        assert_same_matrix(tmp_path / "killed", expected)


def test_killed_command_releases_its_cluster_resources(client, tmp_path):
    study = write_study(tmp_path, "HangingClassifier")
    options = ["--resamplers", "none", "--out", tmp_path / "run"]
    process = start_process("run", study, *options, "--scheduler", client.scheduler.address)
    wait_until(lambda: len(get_cached_task_mtimes(tmp_path / "run")) >= 4)  # both threads then hang
    assert list_run_resources(client)
    process.kill()
    process.communicate()
    wait_until(
        lambda: not list_run_resources(client) and not count_running_tasks(client), timeout=15
    )


def test_timeout_excludes_time_in_the_queue(client):
    with ThreadPoolExecutor() as executor, occupy_threads(client, thread_count=2):
        future = executor.submit(
            datasets.evaluate, *datasets.make_numeric(), scheduler=client, timeout=3
        )
        wait_until(lambda: sum(map(len, client.processing().values())) > 2)
        time.sleep(4)
    assert list(future.result().matrix.index) == ["lr"]


def test_faulty_estimators_do_not_affect_other_candidates_or_dask_tasks(client):
    faulty_models = {
        name: getattr(faulty_estimators, name)()
        for name in ("HangingClassifier", "CrashingClassifier", "RaisingClassifier")
    }
    with occupy_threads(client, thread_count=1):
        run = datasets.evaluate(
            *datasets.make_numeric(), models=["lr", faulty_models], scheduler=client, timeout=3
        )
    assert list(run.matrix.index) == ["lr"]
    assert_diagnostic(run.failed["HangingClassifier"], "task-timeout", Option("timeout"))
    assert_diagnostic(run.failed["CrashingClassifier"], "worker-lost")
    assert_diagnostic(run.failed["RaisingClassifier"], "candidate-error", "no good")


@pytest.mark.parametrize("passes_client", [True, False])
def test_closing_the_pool_cancels_running_and_queued_tasks(client, passes_client):
    plan = datasets.make_plan(
        *datasets.make_numeric(), models={"hangs": faulty_estimators.HangingClassifier()}
    )
    scheduler = client if passes_client else client.scheduler.address
    with ThreadPoolExecutor() as executor, occupy_threads(client, thread_count=1):
        with closing(cluster.ClusterPool(scheduler, None, TASK_MODULE)) as pool:
            pool.load_workload(tasks.create_workload(plan))
            pairs = zip(pool.list_workers(), plan.iter_tasks(), strict=False)
            futures = [executor.submit(pool.run_task, worker, task) for worker, task in pairs]
            wait_until(lambda: list_task_processes(client))
        assert [type(future.exception(timeout=15)) for future in futures] == [WorkerLostError] * 2
        wait_until(
            lambda: not list_run_resources(client) and count_running_tasks(client) == 1, timeout=15
        )


def test_library_version_mismatch_on_a_worker_raises(client, monkeypatch):
    get_versions = partial(faulty_estimators.get_versions_with_old_numpy, os.getpid())
    monkeypatch.setattr(tasks, "get_library_versions", get_versions)
    with raises_diagnostic("version-mismatch", f"numpy {np.__version__}, not 1.0"):
        datasets.evaluate(*datasets.make_numeric(), scheduler=client)
    wait_until(lambda: not list_run_resources(client), timeout=15)


def test_multiple_datasets_give_the_same_runs_on_a_cluster(client, tmp_path):
    tables = [
        datasets.write_csv(tmp_path / f"{n}.csv", *datasets.make_numeric(seed=n)) for n in (1, 2)
    ]
    cluster_runs, local_runs = (
        datasets.evaluate(tables, "outcome", scheduler=scheduler) for scheduler in (client, None)
    )
    assert all(
        datasets.get_untimed_matrix(a).equals(datasets.get_untimed_matrix(b))
        for a, b in zip(cluster_runs, local_runs, strict=True)
    )


def test_blend_results_are_the_same_on_a_cluster(client):
    study = {"models": ["gam", "nb", "blend"], "probes": True, "importance": True}
    cluster_run = datasets.evaluate(*datasets.make_mixed(), scheduler=client, jobs=None, **study)
    assert datasets.get_untimed_matrix(cluster_run).equals(
        datasets.get_untimed_matrix(datasets.evaluate(*datasets.make_mixed(), **study))
    )
    assert "blend" in cluster_run.matrix.index


def test_unreachable_scheduler_is_an_input_error(mcdm):
    result = mcdm("run", "--scheduler", f"tcp://127.0.0.1:{find_free_port()}")
    assert result.exit_code == 2
    assert_diagnostic(result.diagnostics, "scheduler-unreachable", "tcp://127.0.0.1")
