"""The default run's report: its size, and its time against that of the run itself."""

from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import COMMAND, make_process_job, show_cost, time_jobs

MAX_BYTES = 2_000_000


def main() -> None:
    with TemporaryDirectory() as temp_directory:
        directory, counter = Path(temp_directory), count()
        page = directory / "report.html"

        def run_study() -> object:  # in a new directory each time, so that it does not resume
            return make_process_job(COMMAND, "run", "--out", directory / str(next(counter)))()

        report_job = make_process_job(COMMAND, "report", directory / "0", "-o", page)
        paper_flags = "--tables", directory / "tables", "--figures", directory / "figures"
        paper_job = make_process_job(COMMAND, "report", directory / "0", "-o", page, *paper_flags)
        run_time, report_time, paper_time = time_jobs(run_study, report_job, paper_job, rounds=2)
        size = page.stat().st_size
    verdict = "met" if size < MAX_BYTES else "MISSED"
    print(f"report on the default run: {size / 1e6:.2f} MB; target < 2 MB: {verdict}")
    show_cost("report on the default run, against that run", report_time, run_time)
    show_cost("report --tables --figures, against report", paper_time, report_time)


if __name__ == "__main__":
    main()
