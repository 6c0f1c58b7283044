"""Leader election on a Lease, by client-go's rules, so that Go processes can share the Lease.

No clock is compared with another machine's. A holder counts as gone once we have seen its record
stay the same for its lease duration. Our own claim ends one renew deadline after we sent the last
renewal that worked, which is before anyone else may take over, even if this process was frozen.
"""

import math
import random
import socket
import threading
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Final

import msgspec

from restow._base import log
from restow._base.clock import SYSTEM_CLOCK, Clock
from restow._base.errors import RestowError
from restow._kube.client import Client, Wanted, always
from restow._kube.errors import ApiError, NoPermissionError, StoppedError, ignoring
from restow._kube.events import micro_time

_JITTER: Final = 1.2
_RELEASE_SECONDS: Final = 3.0


class _LeaseSpec(msgspec.Struct, rename="camel", omit_defaults=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(msgspec.Struct):
    metadata: dict[str, Any]
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


class LeaderElector(AbstractContextManager["LeaderElector"]):
    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        lease_duration: float = 137,
        renew_deadline: float = 107,
        retry_period: float = 26,
        on_lost: Callable[[], object] | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        if not lease_duration > renew_deadline > _JITTER * retry_period > 0:
            raise RestowError(
                "--leader-elect-lease-duration must be above --leader-elect-renew-deadline, "
                "and that above 1.2 times --leader-elect-retry-period, and that above 0"
            )
        self.identity = f"{socket.gethostname()}_{uuid.uuid4()}"
        self.lost = threading.Event()
        self._client, self._clock = client, clock
        self._name, self._label = name, f"{namespace}/{name}"
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._request = partial(client.request, attempts=1, throttled=False)
        self._lease_seconds = math.ceil(lease_duration)
        self._renew_deadline, self._retry_period = renew_deadline, retry_period
        self._on_lost = on_lost
        self._seen, self._seen_at = _LeaseSpec(), 0.0
        self._leads_until = 0.0
        self._refused_at: float | None = None
        self._closing = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        if self._renewer.ident is not None:
            self._renewer.join(_RELEASE_SECONDS)
            self._release()

    @property
    def leading(self) -> bool:
        ended = self.lost.is_set() or self._closing.is_set()
        return not ended and self._clock.monotonic() < self._leads_until

    def wait_until_leading(self, stop: threading.Event) -> bool:
        log.info("Attempting to acquire leader lease", lock=self._label, identity=self.identity)
        answered = False
        while not stop.is_set():
            # No answer to the first attempt ends the process, so that one is given longer.
            timeout = self._renew_deadline / 2 if answered else self._client.timeout
            try:
                claimed_at = self._claim(timeout, lambda: not stop.is_set())
                self._refused_at = None
            except StoppedError:
                break
            except RestowError as error:
                self._tolerate(error, answered)
                claimed_at = None
            answered = True
            if claimed_at is not None:
                self._leads_until = claimed_at + self._renew_deadline
                self._renewer.start()
                log.info("Successfully acquired lease", lock=self._label)
                return True
            stop.wait(self._retry_period * random.uniform(1, _JITTER))
        return False

    def _tolerate(self, error: RestowError, answered: bool) -> None:
        """Log an error that may pass, or raise one that means this process can never lead."""
        status = error.status if isinstance(error, ApiError) else 0
        if status == 403:
            # An API server that has just started refuses everyone, until it has read the roles.
            self._refused_at = self._refused_at or self._clock.monotonic()
            if not answered or self._clock.monotonic() > self._refused_at + self._renew_deadline:
                raise NoPermissionError(
                    f"no permission for the Lease {self._label}; "
                    f"grant get, create and update on leases ({error})"
                )
        if status in (404, 422) or not (answered or status >= 429):
            raise error
        log.error("Error acquiring the lease", err=error, lock=self._label)

    def _keep_renewing(self) -> None:
        try:
            self._renew()
        except Exception as error:  # Else the process would look healthy, and never work again.
            self._lose(f"renewing it failed: {error!r}")

    def _renew(self) -> None:
        pause = self._retry_period
        while not self._closing.wait(min(pause, self._leads_until - self._clock.monotonic())):
            left = self._leads_until - self._clock.monotonic()
            if left <= 0:
                return self._lose("it could not be renewed in time")
            try:
                claimed_at = self._claim(left / 2, lambda: self.leading)
            except RestowError as error:
                if not isinstance(error, StoppedError):
                    log.error("Error renewing the lease", err=error, lock=self._label)
                claimed_at = None
            if self._seen.holder_identity not in (self.identity, ""):
                return self._lose(f"{self._seen.holder_identity} holds it")
            if claimed_at is not None and self.leading:
                self._leads_until = claimed_at + self._renew_deadline
            pause = self._retry_period / (4 if claimed_at is None else 1)
        return None

    def _lose(self, why: str) -> None:
        self.lost.set()
        log.warning("Leader lost", lock=self._label, why=why)
        if self._on_lost:
            self._on_lost()

    def _claim(self, timeout: float, wanted: Wanted) -> float | None:
        """Take or renew the Lease. Return when the write was sent, or None if another holds it."""
        timeout = min(timeout, self._client.timeout)
        lease = self._read(timeout, wanted)
        earlier = lease.spec if lease else _LeaseSpec()
        if earlier != self._seen:
            self._seen, self._seen_at = earlier, self._clock.monotonic()
        ours = earlier.holder_identity == self.identity
        held = self._clock.monotonic() < self._seen_at + earlier.lease_duration_seconds
        if earlier.holder_identity and not ours and held:
            return None
        sent_at, now = self._clock.monotonic(), micro_time(self._clock.now())
        claim = _LeaseSpec(
            holder_identity=self.identity,
            lease_duration_seconds=self._lease_seconds,
            acquire_time=earlier.acquire_time if ours else now,
            renew_time=now,
            lease_transitions=earlier.lease_transitions + (lease is not None and not ours),
        )
        if not self._write(lease, claim, timeout, wanted):
            return None
        self._seen = claim
        return sent_at

    def _release(self) -> None:
        try:
            lease = self._read(_RELEASE_SECONDS, always)
            if lease and lease.spec.holder_identity == self.identity:
                now = micro_time(self._clock.now())
                free = _LeaseSpec("", 1, now, now, lease.spec.lease_transitions)
                if self._write(lease, free, _RELEASE_SECONDS, always):
                    log.info("Released the lease", lock=self._label)
        except RestowError as error:
            log.error("Failed to release the lease", err=error, lock=self._label)

    def _read(self, timeout: float, wanted: Wanted) -> _Lease | None:
        path = f"{self._collection}/{self._name}"
        with ignoring(404):
            body = self._request("GET", path, timeout=timeout, wanted=wanted)
            return self._client.decode(body, _Lease, path)
        return None

    def _write(self, lease: _Lease | None, spec: _LeaseSpec, limit: float, wanted: Wanted) -> bool:
        """Create or update the Lease. Return False if another process wrote to it first."""
        method, name = ("PUT", f"/{self._name}") if lease else ("POST", "")
        body = _Lease(lease.metadata if lease else {"name": self._name}, spec)
        with ignoring(409):
            self._request(method, self._collection + name, body=body, timeout=limit, wanted=wanted)
            return True
        return False
