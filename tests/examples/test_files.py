"""The example studies are valid, and run on a table other than the paper's."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mcdm_bc.api.ranking_options import RankingOptions
from mcdm_bc.data import DATASETS, load_dataset
from mcdm_bc.evaluation.evaluate import prepare_evaluation
from mcdm_bc.evaluation.study_file import load_study

CANDIDATE_COUNTS = {
    "examples/baselines2024/study.toml": 3,
    "examples/enus/study.toml": 4 * 2,
    "examples/mustapha2022/study.toml": 5,
    "examples/rasool2022/study.toml": 10,
    "examples/sakri2023/study.toml": 3 * 9,
    "examples/tran2022/study.toml": 8 * 2 * 2,
    "examples/tran2022/sweep.toml": 8 * 2,
}
PAGES = [
    "docs/papers.md",
    *sorted({f"{Path(study).parent}/README.md" for study in CANDIDATE_COUNTS}),
]


@pytest.fixture
def custom_table(tmp_path):
    is_positive = np.arange(160) < 50
    values = np.random.default_rng(0).normal(is_positive[:, None], size=(160, 4)).round(3)
    frame = pd.DataFrame(values, columns=["Cell_Size", "area", "texture", "symmetry"])
    frame.assign(diagnosis=np.where(is_positive, "M", "B")).to_csv(
        tmp_path / "mine.csv", index=False
    )
    return tmp_path / "mine.csv"


def test_every_study_file_is_listed():
    files = {path.as_posix() for path in Path("examples").glob("*/*.toml")}
    studies = {file for file in files if not file.endswith("criteria.toml")}
    assert studies == {
        *CANDIDATE_COUNTS,
        "examples/seer/study.toml",
    }  # the manual's tests run that one


@pytest.mark.parametrize("study", CANDIDATE_COUNTS)
def test_study_has_the_papers_candidates_and_measures_its_criteria(study, custom_table):
    assert load_study(study, {})[0].split_by_dataset()[0].data in DATASETS
    config, _ = load_study(study, {"data": custom_table, "target": "diagnosis"})
    evaluation = prepare_evaluation(load_dataset(config.data, config.data_options), config)
    RankingOptions.from_keywords(**config.ranking_options).resolve_config_for_run(
        evaluation.criteria, evaluation.features_by_candidate
    )
    assert len(evaluation.plan.candidates) == CANDIDATE_COUNTS[study]
    assert evaluation.config.seed == 0


@pytest.mark.parametrize("page", PAGES)
def test_page_references_only_existing_files(page):
    paths = re.findall(r"examples/[\w/.]+\w", Path(page).read_text(encoding="utf-8"))
    assert paths
    assert [path for path in paths if not Path(path).exists()] == []


@pytest.mark.slow
@pytest.mark.parametrize("study", [study for study in CANDIDATE_COUNTS if "sweep" not in study])
def test_every_candidate_runs_on_a_custom_table(study, custom_table, mcdm, tmp_path):
    result = mcdm(
        *(
            "run",
            study,
            "--data",
            custom_table,
            "--target",
            "diagnosis",
            "--folds",
            2,
            "--repeats",
            1,
        ),
        *("--jobs", 1, "--out", tmp_path / "run", "--format", "json"),
    )
    assert result.exit_code == 0, result.stderr
    output = json.loads(result.stdout)
    assert len(output["ranking"]) + len(output["excluded"]) == CANDIDATE_COUNTS[study]
    assert (
        len(pd.read_csv(tmp_path / "run" / "matrix.csv")) == CANDIDATE_COUNTS[study]
    )  # none failed


@pytest.mark.slow
def test_resampling_before_the_split_inflates_auc_on_noise():
    script = [sys.executable, "examples/sakri2023/resample_before_split.py"]
    stdout = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    noise_line = next(line for line in stdout.splitlines() if line.startswith("pure noise"))
    auc_before, auc_inside = map(float, noise_line.split()[-2:])
    assert auc_before > 0.95
    assert auc_inside == pytest.approx(0.5, abs=0.04)
