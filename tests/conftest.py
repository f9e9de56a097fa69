import os
import runpy
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from mcdm_bc.cli import cli
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.evaluation import tasks

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
OFFLINE_DIRECTORY = ROOT / "tests" / "offline"


def pytest_configure():
    """Block network access to other hosts, in the tests and in their subprocesses."""
    runpy.run_path(str(OFFLINE_DIRECTORY / "sitecustomize.py"))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [OFFLINE_DIRECTORY, ROOT]))
    os.environ["no_proxy"] = "*"  # a proxy on this machine would pass a request on


@pytest.fixture(scope="session", autouse=True)
def _one_thread_per_test_process():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def _temporary_state_directory(tmp_path_factory):
    """Keep the records of the tests' outputs out of the user's state directory."""
    with patch.dict(os.environ, XDG_STATE_HOME=str(tmp_path_factory.mktemp("state"))):
        yield


@pytest.fixture(scope="session")
def public_data():
    """The directory of the public data sets, which are not part of the project."""
    directory = Path(os.environ.get("MCDM_BC_DATA", SHARED_DATA))
    if not directory.is_dir():
        pytest.skip("needs the public data sets: set MCDM_BC_DATA to their directory")
    return directory.resolve()


@pytest.fixture
def mcdm():
    """Run the command in this process: `mcdm("rank", path).stdout`. A traceback fails the test.

    The result's `diagnostics` lists the errors and warnings that the command rendered.
    """

    def run_command(*arguments, input=None):
        with patch.object(
            Diagnostic, "format_for_cli", autospec=True, side_effect=Diagnostic.format_for_cli
        ) as spy:
            result = CliRunner().invoke(
                cli, list(map(str, arguments)), input, catch_exceptions=False
            )
        result.diagnostics = [call.args[0] for call in spy.call_args_list]
        return result

    return run_command


@pytest.fixture
def blank_charts(monkeypatch):
    """Skips rendering a report's charts, which halves the time of a test of its text."""
    monkeypatch.setattr("mcdm_bc.presentation.report.page.to_svg", lambda figure: "<svg/>")


@pytest.fixture
def full_disk():
    """Within `with full_disk(after=N)`, no file can grow past N bytes."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def limit_file_size(after):
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (after, original_limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)

    return limit_file_size


@pytest.fixture
def trained(monkeypatch):
    """The names of the candidates that are trained, once for each split."""
    names, train = [], tasks.train_candidate
    monkeypatch.setattr(
        tasks, "train_candidate", lambda c, fold: names.append(c.name) or train(c, fold)
    )
    return names
