"""One HTTP exchange with the API server: TLS, proxies, pooled connections, credentials."""

import ipaddress
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, Final
from urllib.parse import unquote

import urllib3
from urllib3 import exceptions

from restow import __version__
from restow._base.clock import format_duration
from restow._base.errors import RestowError
from restow._kube.connection.credentials import Credentials, Proof, impersonation_headers
from restow._kube.connection.deadline import BoundedResponse, bounded
from restow._kube.connection.kubeconfig import Cluster, Target
from restow._kube.connection.tls import client_context
from restow._kube.errors import ApiError, TransportError

_CLOCK_TOLERANCE_SECONDS: Final = 2.0
# The pool holds a watch for every kind, and a few calls beside them.
_POOL_SIZE: Final = 32
_LONGEST_REFUSAL_BYTES: Final = 1 << 16


class Transport:
    def __init__(self, target: Target) -> None:
        self._cluster = target.cluster
        self._url = parse_url(target.cluster.server, f"{target.origin}: the server")
        if self._url.scheme not in ("http", "https"):
            raise RestowError(f"{target.origin}: the server must begin with https://")
        self.server = self._url._replace(auth=None).url.rstrip("/")
        # As kubectl does, keep credentials off a connection that is not encrypted.
        self._credentials = Credentials(target) if self._url.scheme == "https" else None
        self._headers = urllib3.HTTPHeaderDict(impersonation_headers(target.user))
        self._headers["User-Agent"] = f"restow/{__version__}"
        self._headers["Accept"] = "application/json"
        if not target.cluster.disable_compression:
            self._headers["Accept-Encoding"] = "gzip"
        self.clock_offset = 0.0  # how far the server's clock is ahead of ours
        self._lock = threading.Lock()
        self._pools: dict[tuple[bytes, bytes], urllib3.PoolManager] = {}

    @contextmanager
    def exchange(
        self,
        method: str,
        url: str,
        content: tuple[str, bytes] | None,
        timeout: float,
        wanted: Callable[[], bool],
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Send one request and yield its answer, to be read in the block. Raise if it fails."""
        call = f"{method} {url.partition('?')[0]}"
        proof = self._credentials.current() if self._credentials else Proof()
        headers = self._headers.copy()
        if proof.authorization:
            headers["Authorization"] = proof.authorization
        if content:
            headers["Content-Type"] = content[0]
        body = content[1] if content else None
        try:
            pool = self._pool(proof)
            send = partial(pool.urlopen, method, self.server + url, body=body, headers=headers)
            with bounded(send, timeout, wanted) as response:
                self._read_date(response.headers.get("Date", ""))
                if response.status == 401 and self._credentials:
                    self._credentials.rejected(proof)
                if response.status >= 300:
                    refusal = response.read(_LONGEST_REFUSAL_BYTES)
                    retry_after = response.headers.get("Retry-After", "")
                    raise ApiError(call, response.status, refusal, retry_after)
                yield response
        except exceptions.HTTPError as error:
            if isinstance(root_cause(error), ssl.SSLCertVerificationError):
                self.close()  # The authority may have been rotated; a new pool reads it again.
            raise self._explain(error, call, timeout) from None

    def close(self) -> None:
        with self._lock:
            self._pools.clear()

    def _read_date(self, header: str) -> None:
        with suppress(ValueError):
            # The header drops the fraction of a second, and a small offset is only latency.
            offset = parsedate_to_datetime(header).timestamp() + 0.5 - time.time()
            if abs(offset - self.clock_offset) > _CLOCK_TOLERANCE_SECONDS:
                self.clock_offset = offset if abs(offset) > _CLOCK_TOLERANCE_SECONDS else 0.0

    def _pool(self, proof: Proof) -> urllib3.PoolManager:
        """Return the connection pool, which is replaced when the client certificate changes."""
        pair = (proof.certificate, proof.key)
        with self._lock:
            if pair not in self._pools:
                self._pools = {pair: new_pool(self._cluster, self._url, proof)}
            return self._pools[pair]

    def _explain(self, error: exceptions.HTTPError, call: str, timeout: float) -> TransportError:
        cause = root_cause(error)
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = cause.verify_message.rstrip(".")
            return TransportError(
                f"cannot trust the API server at {self.server}: {why}; "
                "check the kubeconfig's certificate-authority and tls-server-name",
                sent=False,
                lasting=True,
            )
        if isinstance(cause, TimeoutError):
            why = f"no whole answer in {format_duration(timeout)}"
        else:
            why = getattr(cause, "strerror", None) or str(cause)
        if isinstance(error, exceptions.ProxyError):
            # urllib3 also blames the proxy for a connection that broke in mid-answer.
            sent = not isinstance(error.original_error, exceptions.ConnectTimeoutError)
            return TransportError(f"cannot reach {self.server} through the proxy: {why}", sent=sent)
        if isinstance(error, exceptions.ConnectTimeoutError):
            why = "the connection timed out" if isinstance(cause, TimeoutError) else why
            message = f"cannot reach the API server at {self.server}: {why}"
            return TransportError(message, sent=False)
        return TransportError(f"{call}: the API server at {self.server} failed: {why}", sent=True)


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, exceptions.HTTPError):
        wrapped = [part for part in error.args if isinstance(part, BaseException)]
        inner = error.__cause__ or (wrapped[0] if wrapped else error.__context__)
        if inner is None:
            break
        error = inner
    return error


def parse_url(text: str, what: str) -> urllib3.util.Url:
    with suppress(exceptions.LocationParseError):
        url = urllib3.util.parse_url(text if "://" in text else f"https://{text}")
        if url.host:
            return url
    raise RestowError(f"{what} is not a URL; write it like https://host:6443")


def new_pool(cluster: Cluster, server: urllib3.util.Url, proof: Proof) -> urllib3.PoolManager:
    options: dict[str, Any] = {
        "maxsize": _POOL_SIZE,
        "socket_options": [
            (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
            (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
        ],
    }
    if server.scheme == "https":
        context = client_context(cluster, proof.certificate, proof.key)
        options |= {"ssl_context": context, "cert_reqs": context.verify_mode}
        options["server_hostname"] = cluster.tls_server_name or None
        if cluster.insecure_skip_tls_verify:
            urllib3.disable_warnings(exceptions.InsecureRequestWarning)
    proxy = cluster.proxy_url or proxy_from_environment(server)
    pool = _through(proxy, options) if proxy else urllib3.PoolManager(**options)
    classes = pool.pool_classes_by_scheme.items()
    pool.pool_classes_by_scheme = {scheme: _with_deadlines(it) for scheme, it in classes}
    return pool


def _with_deadlines(pool_class: Any) -> Any:
    members = {"response_class": BoundedResponse}
    connection = type("Connection", (pool_class.ConnectionCls,), members)
    return type("Pool", (pool_class,), {"ConnectionCls": connection})


def _through(proxy: str, options: dict[str, Any]) -> urllib3.PoolManager:
    url = parse_url(proxy if "://" in proxy else f"http://{proxy}", "the proxy")
    if url.scheme in ("socks5", "socks5h"):
        from urllib3.contrib.socks import SOCKSProxyManager

        # Go lets the proxy resolve names under either scheme.
        return SOCKSProxyManager(url._replace(scheme="socks5h").url, **options)
    if url.scheme not in ("http", "https"):
        raise RestowError(f'the proxy\'s scheme is "{url.scheme}"; use http, https or socks5')
    headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None
    return urllib3.ProxyManager(url._replace(auth=None).url, proxy_headers=headers, **options)


def proxy_from_environment(server: urllib3.util.Url) -> str:
    """Find the proxy as Go does: NO_PROXY may hold CIDRs, and loopback is never proxied."""

    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name, "")

    host = (server.host or "").strip("[]")
    port = server.port or (443 if server.scheme == "https" else 80)
    rules = ["localhost", "127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if any(_exempts(rule.strip().removesuffix(f":{port}"), host) for rule in rules):
        return ""
    return variable(f"{server.scheme}_proxy")


def _exempts(rule: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule.strip("[]"), strict=False)
    except ValueError:
        return rule in ("*", host) or (rule != "" and host.endswith("." + rule.lstrip("*.")))
