"""The 27 fusion models on 180,000 × 12 synthetic rows shaped like BCSC's, with one hold-out."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import COMMAND, measure_resources

GENERATOR_SCRIPT = Path(__file__).parents[1] / "examples" / "sakri2023" / "make_stand_in.py"
RESAMPLERS = "rus,enn,tl,ros,smote,blsmote,smote-enn,smote-tl,spider"


def main() -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        data = Path(temp_directory, "risk.txt")
        subprocess.run(
            [sys.executable, GENERATOR_SCRIPT, "--rows", "180000", temp_directory], check=True
        )
        study = ["--models", "svm,mlp,xgb", "--resamplers", RESAMPLERS, "--holdout", 0.2]
        usage = measure_resources(
            COMMAND, "run", data, *study, "--out", Path(temp_directory, "run")
        )
    print(f"27 fusion models, 180,000 × 12: {usage}; aim: 600 s, 4 GB")


if __name__ == "__main__":
    main()
