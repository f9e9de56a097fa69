"""Blocks connections to other hosts. `conftest.py` makes every test subprocess load it."""

import errno
import socket
import sys

LOCAL_HOSTS = {None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::", socket.gethostname()}


def reject_remote_hosts(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in LOCAL_HOSTS:
        raise OSError(errno.ENETUNREACH, f"tests may not reach {host}")


sys.addaudithook(reject_remote_hosts)
