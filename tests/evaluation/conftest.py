import pytest

from tests.evaluation.processes import start_process, wait_for_success, write_study


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """A study file, and the directory of its uninterrupted run."""
    directory = tmp_path_factory.mktemp("undisturbed")
    study = write_study(directory, "SlowClassifier")
    wait_for_success(start_process("run", study, "--jobs", 1, "--out", directory / "run"))
    return study, directory / "run"
