"""Runs in subprocesses: interruption, SIGKILL and faulty estimators."""

import json
import os
import signal

import psutil
import pytest

import mcdm_bc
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


def test_default_ranking_is_the_same_with_one_or_two_jobs(tmp_path):
    outputs = [
        json.loads(
            wait_for_success(
                start_process("run", "--jobs", n, "--out", tmp_path / f"{n}", "--format", "json")
            )
        )
        for n in (1, 2)
    ]
    assert outputs[0]["ranking"] == outputs[1]["ranking"]
    assert len(outputs[0]["ranking"]) == 19
    assert 0.97 <= mcdm_bc.load_run(tmp_path / "1").matrix["accuracy"].max() <= 0.985
    assert_same_matrix(tmp_path / "1", tmp_path / "2")


@pytest.mark.parametrize("interruption", ["ctrl-c", "kill -9"])
def test_an_interrupted_run_leaves_no_worker_and_resumes(reference_run, tmp_path, interruption):
    study, expected = reference_run
    process = start_process("run", study, "--jobs", 2, "--out", tmp_path)
    wait_until(lambda: len(get_cached_task_mtimes(tmp_path)) >= 10)
    workers = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, signal.SIGINT) if interruption == "ctrl-c" else process.kill()
    assert "Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: not any(map(is_alive, workers)))
    cached_tasks = get_cached_task_mtimes(tmp_path)
    assert len(workers) >= 2
    assert len(cached_tasks) < 60

    wait_for_success(start_process("run", study, "--jobs", 2, "--out", tmp_path))
    assert cached_tasks.items() <= get_cached_task_mtimes(tmp_path).items()
    assert_same_matrix(tmp_path, expected)


def test_faulty_estimators_are_excluded_and_the_others_finish(tmp_path):
    study = write_study(tmp_path, "RaisingClassifier", "CrashingClassifier", "HangingClassifier")
    options = ["--resamplers", "none", "--timeout", 5, "--out", tmp_path / "run"]
    output = json.loads(wait_for_success(start_process("run", study, *options, "--format", "json")))
    reasons = {entry["alternative"]: entry["reason"] for entry in output["excluded"]}
    assert {entry["alternative"] for entry in output["ranking"]} == {"lr", "knn"}
    assert "RuntimeError: no good" in reasons["RaisingClassifier"]
    assert "worker died" in reasons["CrashingClassifier"]
    assert "--timeout" in reasons["HangingClassifier"]
