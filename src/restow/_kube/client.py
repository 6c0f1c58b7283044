"""The client of the API server. It adds timeouts, throttling, and retries where they are safe."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Final, TypeVar
from urllib.parse import urlencode

import msgspec

from restow._base.clock import SYSTEM_CLOCK, Clock
from restow._base.errors import RestowError
from restow._kube.connection.kubeconfig import Target, find_target
from restow._kube.connection.transport import Transport
from restow._kube.errors import ApiError, StoppedError, TransportError

MERGE_PATCH: Final = "application/merge-patch+json"
_FIRST_PAUSE_SECONDS: Final = 0.2
_LONGEST_PAUSE_SECONDS: Final = 10.0
_DEFAULT_BURST: Final = 10
_REVIEWS: Final = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

_T = TypeVar("_T")
Query = Mapping[str, str | int]
Wanted = Callable[[], bool]  # returns False once the caller has given up, which cancels its call


def always() -> bool:
    return True


class _Verdict(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Verdict


class Throttle:
    """A token bucket."""

    def __init__(self, qps: float, burst: int) -> None:
        self._qps = qps
        self._tokens = self._burst = float(burst if burst > 0 else _DEFAULT_BURST)
        self._counted_at = 0.0
        self._lock = threading.Lock()

    def reserve(self, now: float) -> float:
        """Take a token, and return the seconds to wait before using it."""
        if self._qps <= 0:
            return 0.0
        with self._lock:
            earned = (now - self._counted_at) * self._qps
            self._tokens = min(self._burst, self._tokens + earned) - 1
            self._counted_at = now
            return max(0.0, -self._tokens / self._qps)


class Client(AbstractContextManager["Client"]):
    """A client of one API server, which threads may share."""

    def __init__(
        self, target: Target, *, qps: float = 0.0, burst: int = 0, timeout: float = 30.0
    ) -> None:
        self._transport = Transport(target)
        self._throttle = Throttle(qps, burst)
        self.timeout = timeout
        self.server = self._transport.server
        self.namespace = target.own_namespace

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    @property
    def clock_offset(self) -> float:
        return self._transport.clock_offset

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: Any = None,
        content_type: str = "application/json",
        timeout: float | None = None,
        attempts: int = 4,
        wanted: Wanted = always,
        throttled: bool = True,
    ) -> bytes:
        """Send a request, and return the body of its answer. `timeout` bounds each attempt.

        `wanted` is asked just before each attempt. A read is also given up while it waits for its
        answer; a write never is, because its outcome matters.
        """
        url = f"{path}?{urlencode(query)}" if query else path
        content = None if body is None else (content_type, msgspec.json.encode(body))
        reading = method == "GET" or path == _REVIEWS
        pause, attempt = 0.0, 0
        while True:
            attempt += 1
            turn = self._throttle.reserve(time.monotonic()) if throttled else 0.0
            _pause(max(pause, turn), wanted)
            try:
                with self._transport.exchange(
                    method, url, content, timeout or self.timeout, wanted if reading else always
                ) as response:
                    return response.read()
            except (ApiError, TransportError) as error:
                if attempt >= attempts or not _worth_repeating(error, attempt, reading):
                    raise
                asked = error.retry_after if isinstance(error, ApiError) else None
                pause = asked or _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
                pause = min(pause, _LONGEST_PAUSE_SECONDS)

    def get(
        self, path: str, into: type[_T], query: Query | None = None, wanted: Wanted = always
    ) -> _T:
        return self.decode(self.request("GET", path, query=query, wanted=wanted), into, path)

    def decode(self, body: bytes | msgspec.Raw, into: type[_T], path: str) -> _T:
        try:
            return msgspec.json.decode(body, type=into)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise RestowError(
                f"{self.server}{path} did not answer as a Kubernetes API server does: {error}"
            ) from None

    def stream(self, path: str, wanted: Wanted = always) -> Generator[bytes, None, None]:
        """Yield a large answer in big pieces. The request is throttled, and is not retried."""
        _pause(self._throttle.reserve(time.monotonic()), wanted)
        with self._transport.exchange("GET", path, None, self.timeout, wanted) as response:
            yield from response.stream(1 << 18)

    def chunks(self, path: str, query: Query, timeout: float, wanted: Wanted) -> Iterator[bytes]:
        """Yield an answer's bytes as soon as they arrive, as a watch needs. It is not retried."""
        url = f"{path}?{urlencode(query)}"
        with self._transport.exchange("GET", url, None, timeout, wanted) as response:
            while received := response.read1(1 << 18):
                yield received

    def allows(self, verb: str, resource: str, *, wanted: Wanted = always, **scope: str) -> bool:
        """Ask whether we have a right. `scope` takes `group`, `subresource` and `namespace`."""
        attributes = {"verb": verb, "resource": resource, **scope}
        body = {"spec": {"resourceAttributes": attributes}}
        # The server answers from memory, and there may be a question for each namespace.
        answer = self.request("POST", _REVIEWS, body=body, wanted=wanted, throttled=False)
        return self.decode(answer, _Review, _REVIEWS).status.allowed


class ServerClock(Clock):
    """A clock that follows the API server's, because that one dates every object."""

    def __init__(self, client: Client, own: Clock = SYSTEM_CLOCK) -> None:
        self._client, self._own = client, own

    def now(self) -> float:
        return self._own.now() + self._client.clock_offset

    def monotonic(self) -> float:
        return self._own.monotonic()


def connect(
    kubeconfig: str | None = None,
    context: str | None = None,
    *,
    writing: bool = False,
    qps: float = 0.0,
    burst: int = 0,
    timeout: float = 30.0,
) -> Client:
    target = find_target(kubeconfig, context, writing=writing)
    return Client(target, qps=qps, burst=burst, timeout=timeout)


def _worth_repeating(error: ApiError | TransportError, attempt: int, reading: bool) -> bool:
    """A write is repeated only when the server surely did not carry it out."""
    if isinstance(error, TransportError):
        return not error.lasting and (reading or not error.sent)
    if error.status == 401:
        return attempt == 1  # The credentials may have been renewed since they were read.
    if reading:
        return error.status in (429, 500, 502, 503, 504)
    throttled = error.status == 429 and error.retry_after is not None
    return throttled and "DisruptionBudget" not in error.causes


def _pause(seconds: float, wanted: Wanted) -> None:
    ends_at = time.monotonic() + seconds
    while wanted():
        left = ends_at - time.monotonic()
        if left <= 0:
            return
        time.sleep(min(left, 0.1))
    raise StoppedError
