"""Evaluation of a study: resolving its candidates, planning its tasks, and training each model.

This module has no imports, so that worker processes can start before scikit-learn is imported.
"""

TASK_MODULE = f"{__name__}.tasks"  # preloaded by worker processes
