import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import mcdm_bc
from tests.assertions import assert_diagnostic

RESULTS = "name,recall,specificity\neager,0.99,0.88\nwary,0.90,0.99\n"


def test_weigh_without_a_terminal_suggests_rank(mcdm, tmp_path):
    (tmp_path / "results.csv").write_text(RESULTS)
    result = mcdm("weigh", tmp_path / "results.csv")
    assert result.exit_code == 2
    assert_diagnostic(result.diagnostics, "terminal-required", "rank --weight")


def test_keys_adjust_weights_and_save_to_an_unused_path(tmp_path):
    pty = pytest.importorskip("pty")
    (tmp_path / "results.csv").write_text(RESULTS)
    (tmp_path / "weights.toml").write_text("earlier")
    master_descriptor, slave_descriptor = pty.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "mcdm_bc", "weigh", "results.csv", "-c", "screening"],
        stdin=slave_descriptor,
        stdout=slave_descriptor,
        stderr=slave_descriptor,
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(slave_descriptor)
    with open(master_descriptor, "r+b", buffering=0) as terminal, process:  # noqa: PTH123
        output = b""
        while b"quit" not in output:
            output += terminal.read(4096)
        terminal.write(b"1\x1b[B" + b"\x1b[C" * 3 + b"sq")
        with suppress(OSError):  # raised once the process has closed the terminal
            while chunk := terminal.read(4096):
                output += chunk
    assert process.returncode == 0
    assert b"Saved weights-2.toml" in output
    assert (tmp_path / "weights.toml").read_text() == "earlier"
    ranking = mcdm_bc.rank(tmp_path / "results.csv", tmp_path / "weights-2.toml")
    assert ranking.winners == ["wary"]
    step = (11 / 12 + 1 / 4) / 50
    weights = [criterion.weight.centroid for criterion in ranking.criteria]
    assert weights == pytest.approx([1 / 12, 1 / 4 + 3 * step], abs=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_swap_edit_and_save_in_tmux_without_color(tmp_path):
    (tmp_path / "results.csv").write_text(RESULTS)
    (criteria_path := tmp_path / "ours.toml").write_text(
        "[criteria]\nrecall = 3\nspecificity = 1\n"
    )

    def run_tmux(*arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-L", f"mcdm-bc-test-{os.getpid()}", *arguments]
        return subprocess.check_output(command, encoding="utf-8")

    def wait_for_screen(pattern):
        deadline = time.monotonic() + 30
        while not re.search(pattern, screen := run_tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)

    command = shlex.join([sys.executable, "-m", "mcdm_bc", "weigh", "results.csv"])
    command = f"NO_COLOR=1 {command} -c ours.toml -c confirmation; echo status $?; sleep 60"
    run_tmux("new-session", "-d", "-x", "80", "-y", "24", "-c", tmp_path, command)
    try:
        wait_for_screen(r"1 +eager .* \+0\.50")
        assert not re.search(r"\x1b\[[34][0-8]", run_tmux("capture-pane", "-p", "-e"))
        run_tmux("send-keys", "Tab")
        wait_for_screen("1 ↑1 +wary")
        run_tmux("send-keys", "BTab")
        wait_for_screen("1 ↑1 +eager")
        criteria_path.write_text("# Monday\n[criteria]\nrecall = 3\nspecificity = 9\n")
        wait_for_screen("1 ↑1 +wary")
        run_tmux("send-keys", "Down", "0", "q")
        wait_for_screen("unsaved changes")
        run_tmux("send-keys", "s")
        wait_for_screen("Saved weights.toml.*\n+status 0")
    finally:
        run_tmux("kill-server")
    expected = "# Monday\n[criteria]\nrecall = 3\nspecificity = 0\n"
    assert (tmp_path / "weights.toml").read_text() == expected
