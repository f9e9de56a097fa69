"""Conversion of other tools' result tables to a decision matrix."""

from mcdm_bc.importers.reader import IMPORTERS, ResultsSource, read_matrix
from mcdm_bc.importers.results import Importer, Results
from mcdm_bc.importers.sheets import MatrixOptions

__all__ = [
    "IMPORTERS",
    "Importer",
    "MatrixOptions",
    "Results",
    "ResultsSource",
    "read_matrix",
]
