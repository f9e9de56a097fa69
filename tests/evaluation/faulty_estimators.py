"""Classifiers that raise, crash, hang or run slowly, which test studies name by import path."""

import os
import signal
import time

from sklearn.naive_bayes import GaussianNB


class RaisingClassifier(GaussianNB):
    def fit(self, X, y):
        raise RuntimeError("no good")


class CrashingClassifier(GaussianNB):
    def fit(self, X, y):
        os.kill(os.getpid(), signal.SIGKILL)


class HangingClassifier(GaussianNB):
    def fit(self, X, y):
        time.sleep(120)


class SlowClassifier(GaussianNB):
    def fit(self, X, y):
        time.sleep(0.05)
        return super().fit(X, y)


def get_versions_with_old_numpy(pid):
    """Return the library versions, with NumPy 1.0 in the process `pid` only."""
    from mcdm_bc.evaluation.plan import get_library_versions

    return get_library_versions() | ({"numpy": "1.0"} if os.getpid() == pid else {})
