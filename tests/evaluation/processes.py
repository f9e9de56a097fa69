"""Helpers that start `mcdm-bc` subprocesses, monitor them and compare their runs."""

import subprocess
import sys
import time

import pandas as pd
import psutil

import mcdm_bc
from tests import datasets


def write_study(directory, *faulty_names):
    datasets.write_csv(directory / "cases.csv", *datasets.make_mixed())
    model_tables = "".join(
        f"[models.{name}]\nestimator = 'tests.evaluation.faulty_estimators.{name}'\n"
        for name in faulty_names
    )
    path = directory / "study.toml"
    settings = "data = 'cases.csv'\nprobes = false\n[validation]\nfolds = 10\n"
    path.write_text(f"{settings}[models.lr]\n[models.knn]\n{model_tables}")
    return path


def start_process(*arguments, module="mcdm_bc"):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for_success(process):
    stdout, stderr = process.communicate(timeout=240)
    assert process.returncode == 0, stderr
    return stdout


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def get_cached_task_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.glob("tasks/[0-9a-f]*.npz")}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_same_matrix(directory, other_directory):
    matrices = (
        datasets.get_untimed_matrix(mcdm_bc.load_run(path)) for path in (directory, other_directory)
    )
    pd.testing.assert_frame_equal(*matrices, check_exact=True)
