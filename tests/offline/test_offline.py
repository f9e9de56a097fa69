"""The tests raise the audit events directly, so a broken guard still opens no connection."""

import subprocess
import sys

import pytest

EVENTS = [
    ("socket.getaddrinfo", "example.invalid", 443, 0, 0, 0),
    ("socket.connect", None, ("example.invalid", 443)),
]


@pytest.mark.parametrize("event", EVENTS)
def test_remote_hosts_are_blocked(event):
    with pytest.raises(OSError, match="tests may not reach"):
        sys.audit(*event)


@pytest.mark.parametrize("event", EVENTS)
def test_remote_hosts_are_blocked_in_subprocesses(event):
    code = f"import sys; sys.audit(*{event})"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "tests may not reach" in result.stderr
