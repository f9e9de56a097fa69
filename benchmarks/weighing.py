"""The time from a key press in `weigh` to the end of its redraw, through a pseudo-terminal.

python -m benchmarks.weighing [RUN]

Without RUN, the default run is made first, which takes about 20 seconds.
"""

import os
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

import numpy as np
import pandas as pd

import mcdm_bc
from benchmarks.timing import MODULE_COMMAND, make_process_job, time_jobs

KEYS = {"weight": b"\x1b[C", "swap": b"\t"}
PRESS_COUNT = 12
REDRAW_IDLE_TIMEOUT = 0.04  # seconds without output that end a redraw
# The analyses start 0.12 s after a key. These pauses make some keys arrive while they run.
PAUSES = (0.09, 0.3)
CRITERIA = ["accuracy", "recall", "specificity", "precision", "npv", "f1", "roc_auc", "pr_auc"]


def read_output(descriptor: int, first_timeout: float, idle_timeout: float) -> float:
    """Read `descriptor` until `idle_timeout` expires, and return the time of the last read."""
    last_time, timeout = time.perf_counter(), first_timeout
    while select.select([descriptor], [], [], timeout)[0]:
        os.read(descriptor, 1 << 20)
        last_time, timeout = time.perf_counter(), idle_timeout
    return last_time


def measure_keys(source: Path, rows: int, columns: int) -> dict[str, list[float]]:
    """Return the latencies of each of `KEYS` on `source`, in a terminal of `rows` × `columns`."""
    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (rows, columns))
    environment = os.environ | {
        "TERM": "xterm-256color",
        "LINES": f"{rows}",
        "COLUMNS": f"{columns}",
    }
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    latencies = {name: [] for name in KEYS}
    with subprocess.Popen(
        [*MODULE_COMMAND, "weigh", source], env=environment, **streams
    ) as process:
        try:
            output = b""
            while b"quit" not in output and select.select([master], [], [], 60)[0]:
                output += os.read(master, 1 << 20)
            os.write(master, KEYS["swap"])  # returns once the built-in files are ranked
            read_output(master, 5, 1.5)
            for name, key in KEYS.items():
                for index in range(PRESS_COUNT):
                    start = time.perf_counter()
                    os.write(master, key)
                    latencies[name].append(read_output(master, 5, REDRAW_IDLE_TIMEOUT) - start)
                    read_output(master, PAUSES[index % 2], 0)
        finally:
            process.kill()
    os.close(master)
    os.close(slave)
    return latencies


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        run, table = (
            Path(sys.argv[1] if sys.argv[1:] else f"{directory}/run"),
            Path(directory, "large.csv"),
        )
        if not sys.argv[1:]:
            mcdm_bc.evaluate("wdbc", out=run)
        values = np.random.default_rng(0).uniform(0.7, 1, (5000, len(CRITERIA)))
        names = pd.Index([f"model {index}" for index in range(5000)], name="name")
        pd.DataFrame(values, names, CRITERIA).to_csv(table)
        for label, source, target in ("default run", run, 50), ("5,000 alternatives", table, 200):
            (rank_time,) = time_jobs(make_process_job(*MODULE_COMMAND, "rank", source), rounds=1)
            for rows, columns in (24, 80), (50, 200):
                for name, latencies in measure_keys(source, rows, columns).items():
                    median, slowest = statistics.median(latencies), max(latencies)
                    verdict = "met" if 1000 * median <= target else "MISSED"
                    print(
                        f"{label}, {columns} × {rows}, {name}: median {1000 * median:.0f} ms, "
                        f"slowest {1000 * slowest:.0f} ms, {rank_time / median:.0f}× faster than "
                        f"`rank`; target ≤ {target} ms: {verdict}"
                    )


if __name__ == "__main__":
    main()
