"""Resamplers for imbalanced classes: by name, or as imbalanced-learn samplers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mcdm_bc.resampling.base import Resampled
from mcdm_bc.resampling.registry import RESAMPLERS, Resampler, Resampling, resample

if TYPE_CHECKING:
    from mcdm_bc.resampling.samplers import *  # noqa: F403

__all__ = [  # noqa: F405
    "ADOMS", "AHC", "ENUS", "RESAMPLERS", "SBC", "SMOTEENN", "SPIDER", "SPIDER2", "CNNTomek",
    "CondensedNearestNeighbour", "EditedNearestNeighbours", "Resampled", "Resampler", "Resampling",
    "SMOTETomek", "SafeLevelSMOTE", "TomekLinks", "resample",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    # The sampler classes load scikit-learn, which resampling by name seldom needs.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("mcdm_bc.resampling.samplers"), name)
