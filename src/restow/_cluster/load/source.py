"""Where a reading of load comes from."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import urlsplit

from restow._cluster.quantity import CPU, MEMORY
from restow._config.problems import Problem, Severity

METRIC_RESOURCE = "MetricResource"
# A custom query's value of 1, or 100%, is stored as this amount.
WHOLE_METRIC = 1000

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_UNIT_SECONDS["y"] = 365 * _UNIT_SECONDS["d"]
_DURATION_PART = re.compile(r"([0-9]{1,9})(ms|[smhdwy])")
PROMQL_DURATION = re.compile(f"(?:{_DURATION_PART.pattern})+")


class LoadApi(StrEnum):
    METRICS = "metrics"  # metrics.k8s.io
    PROMETHEUS = "prometheus"  # node-exporter's and cAdvisor's series
    ADAPTER = "adapter"  # custom.metrics.k8s.io for nodes, metrics.k8s.io for pods
    QUERY = "query"  # the user's own PromQL, sent to the policy's provider


@dataclass(frozen=True, slots=True)
class Source:
    """A source of load. Strategies and plugins that name equal sources share one reading."""

    api: LoadApi
    address: str = field(default="", repr=False)  # it may hold a password
    window: float = 0.0  # the seconds that Prometheus averages over
    query: str = ""
    verifies_tls: bool = True

    @property
    def tag(self) -> str:
        """A name for the source in a snapshot, which gives away neither address nor query."""
        if self.api is LoadApi.METRICS:
            return ""
        told = f"{self.address.rpartition('@')[2]} {self.window:g} {self.query}"
        return f"{self.api}-{zlib.crc32(told.encode()):08x}"

    @property
    def likely_resource(self) -> str:
        """Guess from its text which resource a query measures, so NodeMetrics can stand in."""
        words = self.query.lower()
        return MEMORY if "mem" in words and CPU not in words else CPU


KUBERNETES = Source(LoadApi.METRICS)
# The source of a strategy that names none. It is never fetched, so only a dump can supply it.
UNSET = Source(LoadApi.METRICS, "unset")


def promql_seconds(duration: str) -> float:
    parts = _DURATION_PART.findall(duration)
    return float(sum(int(number) * _UNIT_SECONDS[unit] for number, unit in parts))


def url_problems(key: str, url: str) -> Iterator[Problem]:
    # The URL is not quoted back: it may hold a password.
    try:
        parts = urlsplit(url)
    except ValueError:
        yield Problem(key, "is not a URL; write it like http://prometheus:9090")
        return
    if parts.scheme not in ("http", "https") or not parts.hostname:
        yield Problem(key, "must start with http:// or https:// and a host", Severity.MISTAKE)
        return
    try:
        _ = parts.port
    except ValueError:
        yield Problem(key, "has a port that is no number up to 65535", Severity.MISTAKE)
