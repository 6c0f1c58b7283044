"""Bound a whole answer in time, headers included.

A socket's timeout bounds one read, so a server that trickles bytes could hold a caller for ever.
urllib3 offers no way to pass a value down to the socket, hence the thread-local.
"""

import http.client
import io
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

import urllib3

from restow._kube.errors import StoppedError

# While a call waits, it checks this many times within its timeout whether it is still wanted.
_CHECKS: Final = 30
_CONNECT_SECONDS: Final = 10.0

_active = threading.local()


class _Reader(io.RawIOBase):
    def __init__(self, connection: socket.socket, file: io.BufferedIOBase) -> None:
        self._connection = connection
        # While this is open the socket outlives a `Connection: close`.
        self._file = file
        self._ends_at, self._check_seconds, self._wanted = _active.deadline

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        connection = self._connection
        while (left := self._ends_at - time.monotonic()) > 0:
            # Setting a timeout is a system call, and a large list takes many thousands of reads.
            if (timeout := min(left, self._check_seconds)) != connection.gettimeout():
                connection.settimeout(timeout)
            try:
                return connection.recv_into(buffer)
            except TimeoutError as error:
                if error.errno:  # The kernel gave the connection up.
                    raise
                if not self._wanted():
                    raise StoppedError from None
        raise TimeoutError("timed out")

    def close(self) -> None:
        self._file.close()
        super().close()


class BoundedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **kwargs: Any) -> None:
        super().__init__(sock, *args, **kwargs)
        self.fp = io.BufferedReader(_Reader(sock, self.fp), 1 << 15)


@contextmanager
def bounded(
    send: Callable[..., urllib3.BaseHTTPResponse], seconds: float, wanted: Callable[[], bool]
) -> Iterator[urllib3.BaseHTTPResponse]:
    """Make one request with `send`, a pool's `urlopen`. Read the answer within the block."""
    timeout = urllib3.Timeout(connect=min(seconds, _CONNECT_SECONDS), read=seconds)
    _active.deadline = time.monotonic() + seconds, seconds / _CHECKS, wanted
    try:
        response = send(timeout=timeout, retries=False, redirect=False, preload_content=False)
    finally:
        _active.deadline = None
    try:
        yield response
    finally:
        # An answer that was read to its end has already given its connection back.
        response.close()
        response.release_conn()
