"""The HTTPS server behind /healthz and /metrics.

Anyone in the cluster can connect, and a missed probe kills the process. So each connection has a
thread of its own from the handshake on, and when there are too many the oldest is cut, never the
newest. `http.server` is not used: it would hold 6 MiB of headers for each client.
"""

import contextlib
import ipaddress
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, Final

import prometheus_client
from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest

from restow._base import log
from restow._base.errors import RestowError
from restow._process.certificates import ServerContexts
from restow._process.settings import Serving

MOST_CONNECTIONS: Final = 32
_LONGEST_REQUEST_BYTES = 16 * 1024
_SILENCE_SECONDS = 10.0
_HEALTH_PATHS = frozenset({b"/healthz", b"/healthz/Descheduler"})
_NOT_TLS = b"This port speaks HTTPS only.\n"
_PLAIN_TEXT = "text/plain; charset=utf-8"
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


@contextlib.contextmanager
def serve(serving: Serving, render_metrics: Callable[[], bytes]) -> Iterator[int]:
    """Serve in the background while the block runs, and yield the port."""
    try:
        server = _Server(serving, render_metrics)
    except OSError as error:
        raise RestowError(
            f"can't serve on {serving.address} port {serving.port}: {error.strerror}; "
            "change --bind-address or --secure-port (0 turns serving off)"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.shutdown()


def listening_address(address: str, *, has_dual_stack: bool) -> tuple[socket.AddressFamily, str]:
    """Return the family and host to bind. As in Go, 0.0.0.0 and :: both mean IPv4 and IPv6."""
    parsed = ipaddress.ip_address(address)
    if parsed.is_unspecified:
        return (socket.AF_INET6, "::") if has_dual_stack else (socket.AF_INET, "0.0.0.0")
    return socket.AF_INET6 if parsed.version == 6 else socket.AF_INET, address


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, serving: Serving, render_metrics: Callable[[], bytes]) -> None:
        self._contexts = ServerContexts(serving.tls)
        self._render_metrics = render_metrics if serving.metrics else None
        self._rendering = threading.Lock()
        self._admitting = threading.Lock()
        self._connections: list[socket.socket] = []
        self.allow_reuse_port = serving.share_port
        dual_stack = socket.has_dualstack_ipv6()
        self.address_family, host = listening_address(serving.address, has_dual_stack=dual_stack)
        super().__init__((host, serving.port), socketserver.BaseRequestHandler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_SILENCE_SECONDS)
        with self._admitted(request):
            if request.recv(1, socket.MSG_PEEK).isalpha():  # Only plain HTTP starts so.
                _request_line(request)
                request.sendall(_response(HTTPStatus.BAD_REQUEST, _NOT_TLS))
                return
            # TLS takes over the socket that it wraps, and `_admitted` needs one to shut down.
            with (
                request.dup() as plain,
                self._contexts.current().wrap_socket(plain, server_side=True) as connection,
            ):
                connection.sendall(self._answer(_request_line(connection)))

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.info("Dropped a connection", v=4, client=client_address[0], err=sys.exception())

    @contextlib.contextmanager
    def _admitted(self, connection: socket.socket) -> Iterator[None]:
        with self._admitting:
            self._connections.append(connection)
            if len(self._connections) > MOST_CONNECTIONS:
                with contextlib.suppress(OSError):
                    self._connections.pop(0).shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            with self._admitting, contextlib.suppress(ValueError):
                self._connections.remove(connection)

    def _answer(self, request_line: bytes) -> bytes:
        words = request_line.split()
        if len(words) != 3:
            return _response(HTTPStatus.BAD_REQUEST)
        method, path = words[0], words[1].partition(b"?")[0]
        if method == b"HEAD":
            return b"".join(self._get(path).partition(b"\r\n\r\n")[:2])
        return self._get(path) if method == b"GET" else _response(HTTPStatus.METHOD_NOT_ALLOWED)

    def _get(self, path: bytes) -> bytes:
        if path in _HEALTH_PATHS:
            return _response(HTTPStatus.OK, b"ok")
        if path == b"/metrics" and self._render_metrics:
            with self._rendering:  # one at a time, or scrapes could crowd out the probe
                return _response(HTTPStatus.OK, self._render_metrics(), _PROMETHEUS_TEXT)
        return _response(HTTPStatus.NOT_FOUND)


def _request_line(connection: socket.socket) -> bytes:
    """Read a request's head, and return its first line, or b"" if it is cut off or too long."""
    head = b""
    while b"\r\n\r\n" not in head:
        received = connection.recv(4096)
        head += received
        if not received or len(head) > _LONGEST_REQUEST_BYTES:
            return b""
    return head.partition(b"\r\n")[0]


def _response(status: HTTPStatus, body: bytes = b"", content_type: str = _PLAIN_TEXT) -> bytes:
    body = body or status.phrase.encode()
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\n"
        f"Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n"
        "Allow: GET, HEAD\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + body


OLD_EVICTIONS = "descheduler_pods_evicted"


class _GoStyleRegistry(CollectorRegistry):
    """Writes bucket bounds as Go does, since to Prometheus 2 "1" and "1.0" are different series."""

    def collect(self) -> Iterator[Metric]:
        for metric in super().collect():
            for sample in metric.samples:
                if "le" in sample.labels:
                    sample.labels["le"] = sample.labels["le"].removesuffix(".0")
            yield metric


def process_registry() -> CollectorRegistry:
    """Return a registry that has the process's own series: CPU, memory and open files."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = _GoStyleRegistry()
    ProcessCollector(registry=registry)
    return registry


def exposition(registry: CollectorRegistry) -> bytes:
    """Render /metrics. The old eviction counter gets its type, since agents drop untyped series."""
    declared = f"# TYPE {OLD_EVICTIONS} ".encode()
    return generate_latest(registry).replace(declared + b"untyped", declared + b"counter")
