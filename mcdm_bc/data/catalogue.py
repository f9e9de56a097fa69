"""The catalogue of public datasets, and their download, cache and checksum verification.

To add a dataset, add one entry to `DATASETS`.
"""

import hashlib
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table, extract_zip_member, parse_table, read_table
from mcdm_bc.io.files import expand_path, write_file

_UCI_BASE_URL = "https://archive.ics.uci.edu/static/public/"


@dataclass(frozen=True, kw_only=True)
class Preset:
    """The predefined column roles of a table.

    `NO_PRESET` defines no roles, and is used for files that are not in the catalogue.
    """

    target: str | None = None
    positive: str | None = None
    labels: Mapping[int, str] = field(default_factory=dict)  # target code: class label
    count: str | None = None
    drop: Mapping[str, str] = field(default_factory=dict)  # column: reason
    categorical: tuple[str, ...] = ()
    credit: str | None = None


NO_PRESET = Preset()


@dataclass(frozen=True, kw_only=True)
class PublicDataset(Preset):
    """A catalogue entry with the column roles and file source of a public dataset."""

    description: str
    file: str | None = None  # None for the dataset that scikit-learn bundles
    # The URL of a zip archive that contains `file`; None if registration is required.
    url: str | None = None
    columns: tuple[str, ...] = ()
    # From `compute_fingerprint`, which is independent of line endings and number formats.
    fingerprint: str | None = None


_BCSC_RISK_FACTORS = (
    "menopaus", "agegrp", "density", "race", "Hispanic", "bmi",
    "agefirst", "nrelbc", "brstproc", "lastmamm", "surgmeno", "hrt",
)  # fmt: skip

DATASETS: Mapping[str, PublicDataset] = {
    "wdbc": PublicDataset(
        description="Wisconsin Diagnostic: 569 biopsies, 30 measures of cell nuclei. Built in.",
        credit="Wolberg, Street and Mangasarian; UCI 17, doi:10.24432/C5DW2B",
        target="diagnosis",
        positive="malignant",
    ),
    "wisconsin": PublicDataset(
        description="Wisconsin Original: 699 biopsies, 9 cytology grades from 1 to 10.",
        credit="Wolberg; UCI 15, doi:10.24432/C5HP4Z",
        file="breast-cancer-wisconsin.data",
        url=_UCI_BASE_URL + "15/breast+cancer+wisconsin+original.zip",
        fingerprint="ea0438725cd7cbfb46b0d8ce27ef71b93325bc5ea2ff7674c97e83177276572d",
        columns=(
            "Id", "Clump_Thickness", "Cell_Size", "Cell_Shape", "Marginal_Adhesion",
            "Epithelial_Size", "Bare_Nuclei", "Bland_Chromatin", "Normal_Nucleoli", "Mitoses",
            "Class",
        ),
        target="Class",
        labels={2: "benign", 4: "malignant"},
        positive="malignant",
    ),
    "coimbra": PublicDataset(
        description="Coimbra: 116 women, age, BMI and 7 blood markers.",
        credit="Patrício et al.; UCI 451, doi:10.24432/C52P59",
        file="dataR2.csv",
        url=_UCI_BASE_URL + "451/breast+cancer+coimbra.zip",
        fingerprint="9b7fae29c7a6af95d251139028f844d0df0dc4cc4f7ae8cdc3f19e3e5a73fb7c",
        columns=(
            "Age", "BMI", "Glucose", "Insulin", "HOMA", "Leptin", "Adiponectin", "Resistin",
            "MCP.1", "Classification",
        ),
        target="Classification",
        labels={1: "healthy", 2: "patient"},
        positive="patient",
    ),
    "birads": PublicDataset(
        description="Mammographic Mass: 961 masses, age and 3 BI-RADS descriptors.",
        credit="Elter and Schulz-Wendtland; UCI 161, doi:10.24432/C53K6Z",
        file="mammographic_masses.data",
        url=_UCI_BASE_URL + "161/mammographic+mass.zip",
        fingerprint="833c319733efcbf1d8b3994a43851a164b33e7ed1571761bdbe04ea749a28acc",
        columns=("BI-RADS", "Age", "Shape", "Margin", "Density", "Severity"),
        target="Severity",
        labels={0: "benign", 1: "malignant"},
        positive="malignant",
        drop={"BI-RADS": "the radiologist's own verdict"},
        categorical=("Shape", "Margin"),
    ),
    "bcsc": PublicDataset(
        description="BCSC: 2.4 million mammograms, 12 risk factors. Needs your own risk.txt.",
        credit="Breast Cancer Surveillance Consortium; Barlow et al., doi:10.1093/jnci/djj331",
        file="risk.txt",
        columns=(*_BCSC_RISK_FACTORS, "invasive", "cancer", "training", "count"),
        target="cancer",
        positive="1",
        count="count",
        drop={
            "invasive": "part of the outcome: it is set only for cancers",
            "training": "the original study's split",
        },
        # 9 means unknown, except in the age group, where it is 75 to 79.
        categorical=tuple(name for name in _BCSC_RISK_FACTORS if name != "agegrp"),
    ),
}  # fmt: skip


_DATA_DIRECTORY_VARIABLE = "MCDM_BC_DATA"
_TIMEOUT_SECONDS = 20  # socket read timeout


def read_public_file(dataset_name: str, public_dataset: PublicDataset) -> Table:
    """Return the checksum-verified table of `public_dataset`, the entry for `dataset_name`.

    The file is read from `$MCDM_BC_DATA` or the cache directory. If it is in neither directory, it
    is downloaded.
    """
    import pooch

    assert public_dataset.file
    cache_directory = Path(pooch.os_cache("mcdm-bc"))
    user_directory = os.environ.get(_DATA_DIRECTORY_VARIABLE)
    directories = (
        [expand_path(user_directory), cache_directory] if user_directory else [cache_directory]
    )
    for directory in directories:
        if (directory / public_dataset.file).is_file():
            table = read_table(directory / public_dataset.file)
            if not _has_expected_content(table, public_dataset):
                raise InputError(
                    "checksum-mismatch",
                    t"{directory / public_dataset.file}: its values differ from the {dataset_name} "
                    t"dataset. Replace or delete it. To use an edited copy, pass its path instead "
                    t"of the name.",
                )
            return table
    manual_install_hint = (
        t"{public_dataset.file} in {directories[0]}, or set {_DATA_DIRECTORY_VARIABLE} to its "
        t"directory"
    )
    if public_dataset.url is None:
        raise InputError(
            "registration-required",
            t"{dataset_name}: this dataset may not be redistributed. Register with its provider "
            t"({public_dataset.credit}) and put {manual_install_hint}.",
        )
    try:
        return _download_table(public_dataset, cache_directory)
    except (OSError, InputError) as error:
        raise InputError(
            "download-failed",
            t"{dataset_name}: the download failed ({_describe_download_error(error)}). Download "
            t"{public_dataset.url} manually, unzip it, and put {manual_install_hint}.",
        ) from error


def compute_fingerprint(frame: pd.DataFrame) -> str:
    """Return the SHA-256 of the numbers in `frame`, formatted to ten significant digits."""
    rows = frame.to_numpy(dtype=np.float64).tolist()
    csv_text = "\n".join(",".join(f"{value:.10g}" for value in row) for row in rows)
    return hashlib.sha256(csv_text.encode()).hexdigest()


def _has_expected_content(table: Table, public_dataset: PublicDataset) -> bool:
    frame = table.frame
    if frame.shape[1] != len(public_dataset.columns) or any(
        dtype.kind not in "iuf" for dtype in frame.dtypes
    ):
        return False
    return public_dataset.fingerprint is None or public_dataset.fingerprint == compute_fingerprint(
        frame
    )


def _download_table(public_dataset: PublicDataset, cache_directory: Path) -> Table:
    """Download and verify the table of `public_dataset`, and cache it in `cache_directory`."""
    import pooch

    archive = io.BytesIO()
    pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(public_dataset.url, archive, None)
    content, member_name = extract_zip_member(archive.getvalue(), "download", public_dataset.file)
    table = parse_table(content, member_name)
    if not _has_expected_content(table, public_dataset):
        raise InputError("checksum-mismatch", t"{member_name} does not have the expected values.")
    write_file(cache_directory / str(public_dataset.file), content)
    return table


def _describe_download_error(error: Exception) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"HTTP {response.status_code}"
    if isinstance(error, OSError):
        return error.strerror or "no connection"
    return "the response is not this dataset"
