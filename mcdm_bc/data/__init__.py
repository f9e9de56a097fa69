"""Datasets: loading and auditing a table, and encoding its features, target and groups."""

from mcdm_bc.data.audit.groups import GroupingRule
from mcdm_bc.data.audit.missing_values import add_missing_codes
from mcdm_bc.data.audit.pipeline import prefix_table_errors
from mcdm_bc.data.audit.rows import MAX_SAMPLES, AuditError, read_counts
from mcdm_bc.data.catalogue import DATASETS
from mcdm_bc.data.dataset import MAX_LEVELS, Dataset
from mcdm_bc.data.feature import UNSEEN_LEVEL, Feature
from mcdm_bc.data.in_memory import convert_array_to_table, dataset_from_arrays, inspect_arrays
from mcdm_bc.data.loading import (
    StoredSchema,
    inspect_dataset,
    load_dataset,
    load_test_set,
    load_with_stored_schema,
)
from mcdm_bc.data.metadata import SampleMetadata
from mcdm_bc.data.profile import (
    HISTOGRAM_BIN_COUNT,
    FeatureProfile,
    Profile,
    compute_profile,
    detect_dominant_feature,
)
from mcdm_bc.data.schema import EncodedTable, Schema
from mcdm_bc.data_options import DataOptions, normalize_missing_codes

__all__ = [
    "DATASETS",
    "HISTOGRAM_BIN_COUNT",
    "MAX_LEVELS",
    "MAX_SAMPLES",
    "UNSEEN_LEVEL",
    "AuditError",
    "DataOptions",
    "Dataset",
    "EncodedTable",
    "Feature",
    "FeatureProfile",
    "GroupingRule",
    "Profile",
    "SampleMetadata",
    "Schema",
    "StoredSchema",
    "add_missing_codes",
    "compute_profile",
    "convert_array_to_table",
    "dataset_from_arrays",
    "detect_dominant_feature",
    "inspect_arrays",
    "inspect_dataset",
    "load_dataset",
    "load_test_set",
    "load_with_stored_schema",
    "normalize_missing_codes",
    "prefix_table_errors",
    "read_counts",
]
