"""The parsed flags of a long-running command, as plain values that are cheap to import."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Connection:
    kubeconfig: str | None = None
    context: str | None = None
    qps: float = 0.0
    burst: int = 0


@dataclass(frozen=True, slots=True)
class KeyPair:
    certificate_file: str
    key_file: str
    names: tuple[str, ...] = ()  # the SNI names that select it; by default, its certificate's


@dataclass(frozen=True, slots=True)
class Tls:
    key_pair: KeyPair | None = None  # None means a self-signed certificate, held in memory.
    named_key_pairs: tuple[KeyPair, ...] = ()
    only_tls13: bool = False
    cipher_suites: tuple[str, ...] = ()
    curve_ids: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Serving:
    address: str
    port: int
    tls: Tls = Tls()
    share_port: bool = False
    metrics: bool = True


@dataclass(frozen=True, slots=True)
class Election:
    namespace: str
    name: str
    lease_duration: float
    renew_deadline: float
    retry_period: float


@dataclass(frozen=True, slots=True)
class ProcessSettings:
    connection: Connection
    serving: Serving | None
    election: Election | None
