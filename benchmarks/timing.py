"""Side-by-side timing. Every benchmark is a module with a `main()` that prints its ratios."""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

import mcdm_bc

COMMAND = str(Path(sys.executable).with_name("mcdm-bc"))
MODULE_COMMAND = (sys.executable, "-m", "mcdm_bc")  # runs the working directory's package, if any
PUBLIC_DATA = Path(os.environ.get("MCDM_BC_DATA", Path(__file__).parents[2] / "shared" / "data"))


def time_jobs(*jobs: Callable[[], object], rounds: int = 3) -> list[float]:
    """Return each job's minimum wall time. `jobs` alternate, so load affects them equally."""
    best_times = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best_times[index] = min(best_times[index], time.perf_counter() - start)
    return best_times


def make_process_job(*arguments: object) -> Callable[[], object]:
    """Return a job that runs `arguments` as a subprocess, and raises if it fails."""
    _compile_package()
    return lambda: subprocess.run(list(map(str, arguments)), check=True, capture_output=True)


@dataclass(frozen=True)
class ResourceUsage:
    wall_seconds: float
    cpu_seconds: float
    peak_gigabytes: float

    def __str__(self) -> str:
        return (
            f"{self.wall_seconds:.1f} s, {self.cpu_seconds:.1f} s CPU, {self.peak_gigabytes:.2f} GB"
        )


def measure_resources(*arguments: object, cwd: Path | None = None) -> ResourceUsage:
    """Run `arguments` with single-threaded libraries, and return the usage of its process tree."""
    _compile_package()
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    before, peak_bytes = os.times(), 0
    command = psutil.Popen(
        list(map(str, arguments)), cwd=cwd, env=os.environ | threads, **redirects
    )
    while command.poll() is None:
        with suppress(psutil.NoSuchProcess):
            processes = [command, *command.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
        time.sleep(0.05)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - sum(before[2:4])
    return ResourceUsage(after.elapsed - before.elapsed, cpu_seconds, peak_bytes / 1e9)


def measure_cpu_seconds(*arguments: object, cwd: Path | None = None) -> float:
    return measure_resources(*arguments, cwd=cwd).cpu_seconds


@contextmanager
def extract_first_release() -> Iterator[Path]:
    """Yield a directory with release 0.1.0, in which `MODULE_COMMAND` runs that release."""
    if "MCDM_BC_RELEASE" in os.environ:
        yield Path(os.environ["MCDM_BC_RELEASE"])
        return
    with extract_commit("5ff8789") as directory:
        yield directory


@contextmanager
def extract_commit(commit: str) -> Iterator[Path]:
    """Yield a temporary directory with the files of `commit`."""
    with tempfile.TemporaryDirectory() as directory:
        archive = Path(directory, "release.tar")
        git = ["git", "archive", commit, "--output", archive]
        subprocess.run(git, check=True, cwd=Path(__file__).parents[1])
        shutil.unpack_archive(archive, directory, filter="data")
        compileall.compile_dir(Path(directory, "mcdm_bc"), quiet=1)
        yield Path(directory)


def show_speedup(
    label: str, mcdm_time: float, baseline_time: float, min_speedup: float | None = None
) -> None:
    speedup = baseline_time / mcdm_time
    verdict = _format_verdict(f"≥ {min_speedup:g}×", speedup >= min_speedup) if min_speedup else ""
    times = f"{mcdm_time:.3g} s against {baseline_time:.3g} s"
    print(f"{label}: {speedup:.2f}× faster ({times}){verdict}")


def show_cost(
    label: str, mcdm_time: float, baseline_time: float, max_ratio: float | None = None
) -> None:
    ratio = mcdm_time / baseline_time
    verdict = _format_verdict(f"≤ {max_ratio:g}×", ratio <= max_ratio) if max_ratio else ""
    times = f"{mcdm_time:.3g} s against {baseline_time:.3g} s"
    print(f"{label}: {ratio:.2f}× the time ({times}){verdict}")


def _format_verdict(target: str, is_met: bool) -> str:
    return f"; target {target}: {'met' if is_met else 'MISSED'}"


@cache
def _compile_package() -> None:
    # An editable install has no bytecode, but the libraries that it is compared with do.
    compileall.compile_dir(Path(mcdm_bc.__file__).parent, quiet=1)
