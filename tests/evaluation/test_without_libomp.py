"""The real XGBoost, with a library loader that fails as on macOS without libomp."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow

LIBOMP_MESSAGE = "XGBoost cannot load without libomp. Install that with: brew install libomp"
SITECUSTOMIZE_SOURCE = """
import ctypes

def load(self, name, *arguments, _load=ctypes.CDLL.__init__, **keywords):
    if "libxgboost" in str(name):
        raise OSError(f"dlopen({name}, 0x0006): Library not loaded: @rpath/libomp.dylib")
    _load(self, name, *arguments, **keywords)

ctypes.CDLL.__init__ = load
"""
FAST_ARGUMENTS = (
    "cases.csv",
    "--target",
    "ill",
    "--folds",
    "2",
    "--no-probes",
    "--resamplers",
    "none",
)


@pytest.fixture
def run_python(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE_SOURCE)
    is_positive = np.arange(120) % 3 == 0
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(120, 2)) + 1.5 * is_positive[:, None]
    )
    table.add_prefix("x").assign(ill=is_positive.astype(int)).to_csv(
        tmp_path / "cases.csv", index=False
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    def run_interpreter(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run_interpreter


def test_default_study_omits_xgboost_with_a_warning(run_python):
    result = run_python("-m", "mcdm_bc", "run", *FAST_ARGUMENTS, "--jobs", "1", "--out", "run")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count(LIBOMP_MESSAGE) == 1
    assert "blend" in result.stdout
    assert "xgb" not in result.stdout
    for command in ("fit", "run", "-o", "m.skops"), ("predict", "m.skops", "cases.csv"):
        assert run_python("-m", "mcdm_bc", *command).returncode == 0


def test_requesting_xgboost_gives_a_one_line_error(run_python):
    result = run_python("-m", "mcdm_bc", "run", *FAST_ARGUMENTS, "--models", "lr,xgb")
    assert (result.returncode, result.stderr) == (2, f"Error: {LIBOMP_MESSAGE}\n")
