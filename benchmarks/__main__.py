"""Run every benchmark, or those named: python -m benchmarks ranking reading"""

import subprocess
import sys

NAMES = (
    "ranking", "multi_dataset", "explaining", "tables", "reading", "resampling", "reporting",
    "predicting", "scoring", "tenfold", "audit", "evaluating", "against_pycaret", "scale",
    "growth", "large", "suite", "against_autogluon", "study_cost", "random_labels", "sites",
    "weighing", "onnx_latency",
)  # fmt: skip

for name in sys.argv[1:] or NAMES:
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
