import io
import runpy
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_breast_cancer

from mcdm_bc.data import DATASETS, DataOptions, load_dataset
from mcdm_bc.data.catalogue import compute_fingerprint
from tests.assertions import assert_diagnostic, raises_diagnostic

GENERATOR_SCRIPT = Path(__file__).parents[2] / "examples" / "sakri2023" / "make_stand_in.py"
FILE_NAME = "mammographic_masses.data"
SYNTHETIC_FRAME = pd.DataFrame(np.random.default_rng(0).integers(0, [5, 80, 4, 5, 4, 2], (60, 6)))
CSV_TEXT = SYNTHETIC_FRAME.to_csv(index=False, header=False)


def make_zip(text, name=FILE_NAME):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zip_file:
        zip_file.writestr("about.names", "A description.")
        zip_file.writestr(name, text)
    return archive.getvalue()


@pytest.fixture
def server(monkeypatch):
    """A loopback HTTP server that serves `SYNTHETIC_FRAME` as the `birads` dataset."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests += 1
            self.send_response(host.status)
            self.send_header("Content-Length", str(len(host.body) + host.missing_bytes))
            self.end_headers()
            self.wfile.write(host.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as host:
        host.requests, host.status, host.body, host.missing_bytes = 0, 200, make_zip(CSV_TEXT), 0
        url = f"http://127.0.0.1:{host.server_port}/masses.zip"
        entry = replace(
            DATASETS["birads"], url=url, fingerprint=compute_fingerprint(SYNTHETIC_FRAME)
        )
        monkeypatch.setitem(DATASETS, "birads", entry)
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield host
        host.shutdown()


def test_wdbc_positive_class_is_malignant():
    dataset, (X, y) = load_dataset("wdbc"), load_breast_cancer(return_X_y=True)
    assert (dataset.positive, dataset.source) == ("malignant", "wdbc")
    assert np.array_equal(dataset.X, X)
    assert np.array_equal(dataset.y, y == 0)


def test_unknown_dataset_error_suggests_a_name():
    with raises_diagnostic("unknown-name", "'wisconsin'"):
        load_dataset("wisconsn")


def test_dataset_is_downloaded_once(server, cache):
    first, second = load_dataset("birads"), load_dataset("birads")
    assert (server.requests, first.hash) == (1, second.hash)
    assert [path.name for path in cache.iterdir()] == [FILE_NAME]
    assert list(first.X) == ["Age", "Shape", "Margin", "Density"]
    assert first.y.tolist() == SYNTHETIC_FRAME[5].tolist()


def test_archive_member_lookup_ignores_directory_and_case(server, cache):
    server.body = make_zip(CSV_TEXT, f"masses/{FILE_NAME.upper()}")
    assert len(load_dataset("birads").y) == 60
    assert (cache / FILE_NAME).read_text() == CSV_TEXT


def test_user_directory_takes_precedence_and_is_verified(server, tmp_path, monkeypatch):
    (tmp_path / FILE_NAME).write_text(CSV_TEXT, newline="\r\n")
    monkeypatch.setenv("MCDM_BC_DATA", str(tmp_path))
    assert (len(load_dataset("birads").y), server.requests) == (60, 0)
    (tmp_path / FILE_NAME).write_text("9" + CSV_TEXT)
    with raises_diagnostic("checksum-mismatch", "birads"):
        load_dataset("birads")


@pytest.mark.parametrize(
    "fault",
    [
        {"status": 404},
        {"missing_bytes": 100},
        {"body": b"<html>Sign in</html>"},
        {"body": CSV_TEXT.encode()},
        {"body": make_zip("9" + CSV_TEXT)},
        {"body": make_zip(CSV_TEXT, "other.data")},
    ],
)
def test_failed_download_leaves_the_cache_empty(server, cache, fault):
    vars(server).update(fault)
    with raises_diagnostic("download-failed"):
        load_dataset("birads")
    assert not list(cache.glob("*"))


def test_connection_error_names_the_file_directory_and_url(server, cache):
    server.shutdown()
    server.server_close()
    url = DATASETS["birads"].url
    with raises_diagnostic("download-failed", f"{FILE_NAME} in {cache}", "MCDM_BC_DATA", url):
        load_dataset("birads")


def test_bcsc_is_never_downloaded():
    with raises_diagnostic("registration-required", "risk.txt"):
        load_dataset("bcsc")


def generate_synthetic_bcsc(directory, *arguments):
    return CliRunner().invoke(
        runpy.run_path(str(GENERATOR_SCRIPT))["main"], [str(directory), *arguments]
    )


def test_synthetic_file_is_read_as_bcsc_by_name_and_by_path(tmp_path, monkeypatch):
    generate_synthetic_bcsc(tmp_path, "--rows", "800")
    monkeypatch.setenv("MCDM_BC_DATA", str(tmp_path))
    by_name, by_path = load_dataset("bcsc"), load_dataset(tmp_path / "risk.txt")
    assert (by_name.hash, by_name.X.shape) == (by_path.hash, (800, 12))
    assert (by_name.class_counts, set(by_name.dropped)) == (
        {"0": 770, "1": 30},
        {"invasive", "training"},
    )
    assert by_name.credit is None
    assert_diagnostic(by_name.notices, "incomplete-bcsc")
    assert "invasive" in load_dataset("bcsc", DataOptions(keep=("invasive",))).X


def test_bcsc_counts_are_expanded_unless_dropped(tmp_path):
    generate_synthetic_bcsc(tmp_path, "--rows", "800")
    path = tmp_path / "risk.txt"
    path.write_text(path.read_text().replace("     1\n", "     3\n"), newline="\r\n")
    assert len(load_dataset(path).y) == 2400
    assert load_dataset(path, DataOptions(drop=("count",))).X.shape == (800, 12)


def test_generator_does_not_overwrite_the_real_file(tmp_path):
    (tmp_path / "risk.txt").write_text("real")
    assert generate_synthetic_bcsc(tmp_path).exit_code == 2
    assert (tmp_path / "risk.txt").read_text() == "real"
