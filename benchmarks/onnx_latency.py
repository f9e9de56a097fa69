"""One row of WDBC: the default blend in ONNX Runtime against the blend of commit ae95902."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import mcdm_bc
from benchmarks.timing import extract_commit, show_speedup

OPTIONS = {"models": ["blend"], "resamplers": ["none"], "folds": 2, "probes": False, "jobs": 1}
# It runs on the earlier code, and alternates between the two models.
SCRIPT = f"""
import sys, timeit, numpy, onnxruntime, mcdm_bc
from sklearn.datasets import load_breast_cancer

model = mcdm_bc.fit(mcdm_bc.evaluate("wdbc", **{OPTIONS}), "blend")
row = load_breast_cancer(as_frame=True).data.head(1)
values = row.iloc[0].to_dict()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
jobs = (
    lambda: session.run(None, {{name: numpy.array([[value]]) for name, value in values.items()}}),
    lambda: model.predict_proba(row),
)
print(*numpy.min([[timeit.timeit(job, number=5) / 5 for job in jobs] for _ in range(30)], axis=0))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as temp_directory, extract_commit("ae95902") as release:
        path = Path(temp_directory, "blend.onnx")
        mcdm_bc.fit(mcdm_bc.evaluate("wdbc", **OPTIONS), "blend", out=path)
        command, environment = [sys.executable, "-c", SCRIPT, path], os.environ | {"PYTHONPATH": ""}
        output = subprocess.check_output(command, cwd=release, env=environment)
    show_speedup("The blend in ONNX, one row", *map(float, output.split()), 10)


if __name__ == "__main__":
    main()
