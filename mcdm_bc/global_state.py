"""Isolation of computations from the caller's NumPy and scikit-learn settings, and other threads.

Warning filters and BLAS thread limits are process-wide. This package, pandas and scikit-learn all
save and restore them, which is correct only if such blocks nest. One lock therefore guards every
computation.
"""

import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import wraps

import numpy as np

_LOCK = threading.RLock()
_NUMPY_DEFAULTS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
# The settings that affect a result or its validation.
_SKLEARN_DEFAULTS = {
    "array_api_dispatch": False,
    "assume_finite": False,
    "enable_cython_pairwise_dist": True,
    "enable_metadata_routing": False,
    "pairwise_dist_chunk_size": 256,
    "print_changed_only": True,  # a run identifies an estimator instance by its repr
    "skip_parameter_validation": False,
    "sparse_interface": "spmatrix",
    "transform_output": "default",
    "working_memory": 1024,
}


@contextmanager
def isolate_global_state() -> Iterator[None]:
    """Acquire `_LOCK`, and apply the defaults of NumPy and scikit-learn to the current thread."""
    with _LOCK, np.errstate(**_NUMPY_DEFAULTS), _apply_sklearn_defaults():  # type: ignore[arg-type]
        yield


def with_isolated_state[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `function` to run in `isolate_global_state`.

    A `ContextDecorator` would add a frame of `contextlib`, to which warnings would be attributed.
    """

    @wraps(function)
    def call_with_isolated_state(*args: P.args, **kwargs: P.kwargs) -> R:
        with isolate_global_state():
            return function(*args, **kwargs)

    return call_with_isolated_state


def iter_with_lock_released[T](generator: Generator[T]) -> Iterator[T]:
    """Yield from `generator`, releasing `_LOCK` during each `next` call.

    The calling thread must have acquired `_LOCK`.
    """
    with closing(generator):
        while True:
            try:
                _LOCK.release()
                item = next(generator)
            except StopIteration:
                return
            finally:
                _LOCK.acquire()
            yield item


def _apply_sklearn_defaults() -> AbstractContextManager[object]:
    if "sklearn" not in sys.modules:  # the defaults apply, and ranking must not import sklearn
        return nullcontext()
    from sklearn import config_context

    context: AbstractContextManager[object] = config_context(**_SKLEARN_DEFAULTS)
    return context
