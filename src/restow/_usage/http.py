"""Instant queries to Prometheus: where they go, with which credentials, and their bounds."""

import base64
import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Final
from urllib.parse import quote, unquote, urlencode

import msgspec
import urllib3
from urllib3 import exceptions

from restow import __version__
from restow._base.clock import format_duration
from restow._base.errors import RestowError
from restow._base.phrases import printable
from restow._cluster.load.source import LoadApi, Source
from restow._kube.client import Client, Wanted
from restow._kube.connection import kubeconfig
from restow._kube.connection.credentials import Proof, bearer
from restow._kube.connection.deadline import bounded
from restow._kube.connection.kubeconfig import Cluster
from restow._kube.connection.transport import new_pool, parse_url, root_cause
from restow._kube.errors import ApiError
from restow._policy.args import StrategyArgs
from restow._policy.model import Policy
from restow._policy.providers import PROMETHEUS, SecretReference

_TOKEN_KEY: Final = "prometheusAuthToken"
# This is three times the size of an answer about 150,000 pods.
_MOST_BYTES: Final = 64 << 20
_QUOTED_AT_MOST: Final = 200
_MOST_WARNINGS: Final = 3


@dataclass(frozen=True, slots=True)
class Endpoint:
    address: str = field(repr=False)
    verifies_tls: bool = True
    authorization: str = field(default="", repr=False)
    authority_file: str = ""  # trusted besides the system's
    allows_insecure_token: bool = False

    @property
    def is_safe(self) -> bool:
        """Whether credentials may go there."""
        verified = self.verifies_tls and self.address.lower().startswith("https://")
        return verified or self.allows_insecure_token


class _Sample(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str]


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Reply(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None


_decode_sample = msgspec.json.Decoder(_Sample).decode


class Prometheus(AbstractContextManager["Prometheus"]):
    def __init__(self, endpoint: Endpoint, timeout: float, wanted: Wanted) -> None:
        if not endpoint.address.lower().startswith(("http://", "https://")):
            raise RestowError("the address of Prometheus must start with http:// or https://")
        url = parse_url(endpoint.address, "the address of Prometheus")
        self._server = url._replace(auth=None, query=None, fragment=None).url.rstrip("/")
        self._parameters = url.query  # such as a tenant or a key, so no message has them
        self._timeout, self._wanted = timeout, wanted
        self.warnings: dict[str, None] = {}
        self._headers = urllib3.make_headers(
            accept_encoding="gzip",
            user_agent=f"restow/{__version__}",
            basic_auth=url.auth and unquote(url.auth, "latin-1"),
        )
        if endpoint.authorization:
            self._headers["authorization"] = endpoint.authorization
        if "authorization" in self._headers and not endpoint.is_safe:
            raise self._error(
                "is not behind verified TLS, so its credentials are not sent; "
                "use https, or set restow.allowInsecureToken"
            )
        cluster = Cluster(insecure_skip_tls_verify=not endpoint.verifies_tls)
        self._pool = new_pool(cluster, url, Proof())
        if url.scheme == "https" and endpoint.authority_file:
            try:
                context = self._pool.connection_pool_kw["ssl_context"]
                context.load_verify_locations(endpoint.authority_file)
            except OSError as error:
                raise RestowError(f"{endpoint.authority_file}: cannot be read: {error}") from None

    def __exit__(self, *_: object) -> None:
        self._pool.clear()

    def vector(self, query: str) -> Iterator[tuple[dict[str, str], float]]:
        """Run an instant query, and yield the labels and the value of each series."""
        form = urlencode({"query": query, "timeout": f"{self._timeout:.3f}"})
        status, body = self._send("POST", form)
        if status in (405, 501):
            status, body = self._send("GET", form)
        try:
            for raw in self._samples(status, body):
                sample = _decode_sample(raw)
                yield sample.metric, float(sample.value[1])
        except (ValueError, RecursionError) as error:
            raise self._error(f"did not answer as Prometheus does: {_quote(str(error))}") from None

    def _samples(self, status: int, body: bytes) -> list[msgspec.Raw]:
        if status != 200:
            try:
                said = msgspec.json.decode(body, type=_Reply).error
            except ValueError:
                said = body[:_QUOTED_AT_MOST].decode(errors="replace")
            redirect = "a redirect, which is not followed" if 300 <= status < 400 else ""
            raise self._error(f"answered {status}: {redirect or _quote(said) or 'no reason given'}")
        reply = msgspec.json.decode(body, type=_Reply)
        if reply.status != "success" or reply.data is None:
            raise self._error(f"failed the query: {_quote(reply.error) or 'no reason given'}")
        if reply.data.result_type != "vector":
            kind = _quote(reply.data.result_type)
            raise self._error(f"answered with a {kind}; the query must give an instant vector")
        for warning in (reply.warnings or [])[:_MOST_WARNINGS]:
            self.warnings[f"Prometheus at {self._server} warns: {_quote(warning)}"] = None
        return msgspec.json.decode(reply.data.result, type=list[msgspec.Raw] | None) or []

    def _send(self, method: str, form: str) -> tuple[int, bytes]:
        posts = method == "POST"
        content = {"content-type": "application/x-www-form-urlencoded"} if posts else {}
        query = "&".join(filter(None, (self._parameters, None if posts else form)))
        url, headers = f"{self._server}/api/v1/query{query and '?'}{query}", self._headers | content
        send = partial(
            self._pool.urlopen, method, url, body=form if posts else None, headers=headers
        )
        try:
            with bounded(send, self._timeout, self._wanted) as response:
                body = response.read(_MOST_BYTES + 1)
        except exceptions.HTTPError as error:
            raise self._error(self._explain(root_cause(error))) from None
        if len(body) > _MOST_BYTES:
            raise self._error(f"answered with more than {_MOST_BYTES >> 20} MiB")
        return response.status, body

    def _explain(self, cause: BaseException) -> str:
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = cause.verify_message.rstrip(".")
            return f"can't be trusted: {why}; give its authority in SSL_CERT_FILE"
        if isinstance(cause, TimeoutError):
            return f"gave no whole answer in {format_duration(self._timeout)}"
        return f"can't be reached: {_quote(getattr(cause, 'strerror', None) or str(cause))}"

    def _error(self, what: str) -> RestowError:
        return RestowError(f"Prometheus at {self._server} {what}")


def _quote(text: str) -> str:
    return printable(" ".join(text[:_QUOTED_AT_MOST].split()))


class _Secret(msgspec.Struct):
    data: dict[str, str] | None = None


def endpoint_of(
    source: Source, policy: Policy[StrategyArgs], client: Client, wanted: Wanted
) -> Endpoint:
    in_pod, account = client.namespace is not None, kubeconfig.SERVICE_ACCOUNT_DIRECTORY
    endpoint = Endpoint(
        source.address,
        source.verifies_tls,
        authority_file=str(account / "ca.crt") if in_pod else "",
        allows_insecure_token=policy.settings.allow_insecure_token,
    )
    if source.api is not LoadApi.QUERY:
        return endpoint
    provider = policy.metrics_provider(PROMETHEUS)
    if provider is None or provider.prometheus is None:
        raise RestowError(f"metricsProviders has no entry with source: {PROMETHEUS}")
    endpoint, token = replace(endpoint, address=provider.prometheus.url), ""
    if provider.prometheus.auth_token:
        token = _token_in(provider.prometheus.auth_token.secret_reference, client, wanted)
    elif in_pod and endpoint.is_safe and "@" not in endpoint.address:
        token = kubeconfig.read_file(account / "token", "token").decode(errors="replace")
    return replace(endpoint, authorization=bearer(token))


def _token_in(reference: SecretReference, client: Client, wanted: Wanted) -> str:
    namespace, name = quote(reference.namespace, safe=""), quote(reference.name, safe="")
    about = f"the Secret {reference.namespace}/{reference.name}"
    try:
        secret = client.get(f"/api/v1/namespaces/{namespace}/secrets/{name}", _Secret, None, wanted)
        token = base64.b64decode((secret.data or {}).get(_TOKEN_KEY, ""))
    except ApiError as error:
        reasons = {403: "may not be read; grant get on it", 404: "does not exist"}
        reason = reasons.get(error.status, f"was not read: {error}")
        raise RestowError(f"{about} {reason}") from None
    except ValueError:
        raise RestowError(f"{about} is not base64") from None
    if not token.strip():
        raise RestowError(f"{about} has no {_TOKEN_KEY}")
    return token.decode(errors="replace")
