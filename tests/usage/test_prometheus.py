"""Reading a real Prometheus, and servers that only pretend to be one."""

import base64
import math
import threading
import time
from urllib.parse import parse_qs

import pytest
from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._cluster.load.source import METRIC_RESOURCE, LoadApi, Source
from restow._kube.client import Client
from restow._kube.connection import kubeconfig
from restow._kube.connection.kubeconfig import Cluster, Target, User
from restow._planning.planner import make_plan
from restow._scheduler_model.profiles import Schedulers
from restow._usage import http
from restow._usage.estimate import estimate
from restow._usage.fetch import fetch
from tests.support.builders import cluster, node, pod, record
from tests.support.plans import policy
from tests.support.processes import free_port
from tests.support.prometheus import Prometheus
from tests.support.web import Web
from tests.usage.scenes import GIB, load_aware
from tests.usage.series import Exporters, scrapes

ADDRESSES = {
    "by-address": "10.0.0.7",
    "by-ipv6": "fd00::7",
    "twin-1": "10.0.0.9",
    "twin-2": "10.0.0.9",
}
NAMES = {
    "by-name": "by-name",
    "by-host": "by-host:9100",
    "by-address": "10.0.0.7:9100",
    "by-ipv6": "[fd00::7]:9100",
    "by-label": {"instance": "10.42.0.3:9100", "node": "by-label"},
}
FAULTS = {
    "absent": "no metrics",
    "dead": "no metrics",
    "nan": "NaN",
    "inf": "infinite",
    "twin-1": "no",
}
PODS = {
    "one": {},
    "two": {"containers": ("app", "proxy", "")},
    "whole": {"containers": ("",)},
    "twice": {},
    "young": {},
}
EMPTY = {"status": "success", "data": {"resultType": "vector", "result": []}}


def client_of(url="http://127.0.0.1:1", *, in_pod=False, timeout=30):
    """Only a Secret is ever asked of this API server."""
    return Client(Target("test", Cluster(url), User(), "ops" if in_pod else None), timeout=timeout)


@pytest.fixture(scope="module")
def prometheus():
    made, now = Exporters(), time.time()
    times = scrapes(now)
    series = [each for labels in NAMES.values() for each in made.node(labels, times, 3600, 4 * GIB)]
    series += made.node("young", scrapes(now, 45), 400)
    series += made.node("silent", scrapes(now - 60), 400)
    series += made.node("dead", scrapes(now - 400), 400)
    series += made.node("nan", times, math.nan)
    series += made.node("inf", times, 400, -math.inf)
    series += made.node("10.0.0.9:9100", times, 400)
    for name, more in PODS.items():
        series += made.pod(name, scrapes(now, 45) if name == "young" else times, 600, GIB, **more)
    series += made.pod("twice", times, 600, GIB, job="another")
    series += made.pod("one", times, 3000, 9 * GIB, namespace="elsewhere")
    series += made.pod("nan", times, math.nan, math.nan)
    with Prometheus() as server:
        server.write(series)
        with server.stopped_at(now):
            yield server


@pytest.fixture
def state():
    names = [*NAMES, *FAULTS, "twin-2", "young", "silent"]
    made = cluster([pod(name, "by-name", cpu="7m") for name in (*PODS, "nan")])
    for name in names:
        addresses = (ADDRESSES[name],) if name in ADDRESSES else ()
        written = node(name)
        written["status"]["allocatable"] = {"cpu": "3", "memory": "12Gi"}
        made.put("Node", replace(record(written), addresses=addresses))
    return made


def load_from(address, state, window=120, **client):
    source = Source(LoadApi.PROMETHEUS, address, window)
    return estimate(state, fetch(client_of(**client), source).about(state.nodes), time.time())


def test_nodes_are_matched_without_relabelling_and_measured_against_capacity(prometheus, state):
    load = load_from(prometheus.url, state)
    measured = dict(load.measured())
    assert [measured[name] for name in NAMES] == [{"cpu": 3600, "memory": 4 * GIB}] * len(NAMES)
    assert set(load.room(state.nodes, "cpu")) == {4000}


def test_the_time_without_scrapes_does_not_count_as_busy(prometheus, state):
    measured = dict(load_from(prometheus.url, state).measured())
    assert (measured["young"]["cpu"], measured["silent"]["cpu"]) == (400, 400)


@pytest.mark.parametrize(("name", "words"), FAULTS.items())
def test_a_node_without_a_usable_sample_is_unknown(prometheus, state, name, words):
    assert words in load_from(prometheus.url, state).faults[name]


@pytest.mark.parametrize("window", [5, 120, 600])
def test_each_pod_counts_once_and_in_its_own_namespace(prometheus, state, window):
    before = prometheus.query_count()
    load = load_from(prometheus.url, state, window)
    assert dict(load.measured())["by-name"] == {"cpu": 3600, "memory": 4 * GIB}
    columns = load.columns
    weights = {it.name: [each.weight(it).least for each in columns.values()] for it in state.pods()}
    assert weights == {**{name: [600, GIB] for name in PODS}, "nan": [7, 0]}
    assert prometheus.query_count() - before == 3


def ask(url, query="up", *, client=None, secret=False, **settings):
    token = (
        {"authToken": {"secretReference": {"namespace": "ops", "name": "token"}}} if secret else {}
    )
    provider = {"source": "Prometheus", "prometheus": {"url": url, **token}}
    chosen = policy({}, top={"metricsProviders": [provider]}, **settings)
    return fetch(client or client_of(), Source(LoadApi.QUERY, query=query), chosen)


def test_a_custom_query_gives_each_node_its_value(prometheus, state):
    query = "1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes"
    reading = ask(prometheus.url, query).about(state.nodes)
    assert reading.nodes["by-address"].used == {METRIC_RESOURCE: 250}
    beyond_one = ask(prometheus.url, f"100 * ({query})").about(state.nodes)
    assert "out of range" in beyond_one.faults(["by-name"], time.time())["by-name"]


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("sum(", "answered 400: invalid parameter"),
        ("1", "a scalar; the query must give an instant vector"),
        ("node_memory_MemTotal_bytes[1m]", "a matrix"),
        ("nothing", "gave no samples"),
        ('label_replace(vector(1), "instance", "x:1", "", "")', 'such as "x:1", has the name'),
        ("up&time=0#", "answered 400"),
    ],
)
def test_a_wrong_query_is_explained(prometheus, state, query, words):
    assert words in ask(prometheus.url, query).about(state.nodes).failure


@pytest.mark.parametrize("duration", ["2m])) or vector(0) #", "2m\n", "0s", "1.5m", "2"])
def test_duration_cannot_change_a_query(duration):
    with pytest.raises(RestowError, match="not a PromQL duration"):
        policy(load_aware(duration=duration))


@pytest.mark.parametrize("port", ["99999", "9O90"])
def test_a_wrong_port_is_reported_with_the_policy(port):
    metrics = {"type": "prometheus", "address": f"http://127.0.0.1:{port}"}
    (finding,) = policy(load_aware(metrics=metrics)).warnings
    assert "has a port that is no number" in str(finding)


def vector(*samples):
    return {"status": "success", "data": {"resultType": "vector", "result": samples}}


NONSENSE = {
    "a web page": ((200, b"<html>"), "did not answer as Prometheus does"),
    "nothing": ((200, b""), "did not answer as Prometheus does"),
    "other JSON": ((200, [1]), "did not answer as Prometheus does"),
    "not UTF-8": ((200, b'{"status":"\xff"}'), "did not answer as Prometheus does"),
    "no number": ((200, vector({"metric": {}, "value": [0, "x"]})), "did not answer as"),
    "an error in a 200": ((200, {"status": "error", "error": "tired"}), "failed the query: tired"),
    "a gateway's error": ((502, b"Bad\nGateway"), "answered 502: Bad Gateway"),
    "an escape sequence": ((500, b"\x1b[2J"), r"answered 500: \x1b[2J"),
    "a redirect": ((302, b"", {"Location": "/login"}), "a redirect, which is not followed"),
    "cut short": ((200, b"{", {"Content-Length": 99}), "Prometheus at http://127.0.0.1"),
    "bad gzip": ((200, b"{}", {"Content-Encoding": "gzip"}), "can't be reached"),
    "too large": ((200, b" " * (2 << 20)), "more than 1 MiB"),
    "no exporters": ((200, EMPTY), "is node-exporter up?"),
}


@pytest.mark.parametrize(("answer", "words"), NONSENSE.values(), ids=list(NONSENSE))
def test_nonsense_is_a_failure_with_a_reason(state, monkeypatch, answer, words):
    monkeypatch.setattr(http, "_MOST_BYTES", 1 << 20)
    with Web(lambda _: answer) as web:
        assert words in load_from(web.url, state).failure


def test_a_server_that_is_down_or_slow(state):
    assert "refused" in load_from(f"http://127.0.0.1:{free_port()}", state).failure
    over = threading.Event()
    with Web(lambda _: (over.wait(60), (200, EMPTY))[1]) as web:
        assert "no whole answer in 0.2s" in load_from(web.url, state, timeout=0.2).failure
        over.set()
        assert len(web.calls) <= 1


def test_a_proxy_that_refuses_post_gets_the_same_query_by_get():
    with Web(lambda call: (405, b"") if call.method == "POST" else (200, EMPTY)) as web:
        assert not ask(f"{web.url}/prefix/", 'a{b="&+#"}').partial.failure
    path, _, query = web.calls[1].path.partition("?")
    assert (path, parse_qs(query)["query"]) == ("/prefix/api/v1/query", ['a{b="&+#"}'])


def test_the_query_string_of_the_address_goes_with_every_query_and_into_no_message():
    with Web(lambda call: (405 if call.method == "POST" else 500, b"")) as web:
        failure = ask(f"{web.url}/prom/?tenant=a%20b&key=s3cret#top").partial.failure
    posted, got = (call.path for call in web.calls)
    assert posted == "/prom/api/v1/query?tenant=a%20b&key=s3cret"
    assert got.startswith(f"{posted}&query=up&")
    assert "answered 500" in failure
    assert "s3cret" not in failure


def test_a_partial_response_is_used_and_its_warning_reaches_the_plan_once(state):
    sample = {"metric": {"node": "by-name"}, "value": [0, "0.5"]}
    data = {"resultType": "vector", "result": [sample]}
    with Web(lambda _: (200, EMPTY | {"data": data, "warnings": ["store\nis down"]})) as web:
        reading = ask(web.url).about(state.nodes)
        state.loads.attached[Source(LoadApi.PROMETHEUS)] = load_from(web.url, state)
    warning = f"Prometheus at {web.url} warns: store is down"
    assert (reading.failure, reading.warnings) == ("", (warning,))
    assert reading.nodes["by-name"].used == {METRIC_RESOURCE: 500}
    plan = make_plan(state, policy({}), Schedulers.default(), time.time())
    assert [each.message for each in plan.warnings if each.code == "MetricsWarning"] == [warning]


class TestCredentials:
    @pytest.fixture
    def account(self, tmp_path, monkeypatch):
        """A service account's files, whose authority has signed nothing that a test serves."""
        monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT_DIRECTORY", tmp_path)
        with Web(None, tls=True) as stranger:
            (tmp_path / "ca.crt").write_bytes(stranger.certificate)
        (tmp_path / "token").write_text("of-the-pod\n")
        return tmp_path

    @pytest.fixture
    def api(self):
        data = {"prometheusAuthToken": base64.b64encode(b"of-the-secret").decode()}
        with Web(lambda _: (200, {"data": data})) as web:
            yield web

    @staticmethod
    def sent(web):
        return [call.headers.get("authorization") for call in web.calls]

    def test_a_secrets_token_goes_over_verified_tls_only(self, api, tmp_path, monkeypatch):
        options = {"client": client_of(api.url), "secret": True}
        with Web(lambda _: (200, EMPTY)) as plain, Web(plain.answer, tls=True) as secure:
            assert "allowInsecureToken" in ask(plain.url, **options).partial.failure
            assert "can't be trusted" in ask(secure.url, **options).partial.failure
            (tmp_path / "ca").write_bytes(secure.certificate)
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
            misnamed = secure.url.replace("localhost", "127.0.0.1")
            assert "can't be trusted" in ask(misnamed, **options).partial.failure
            assert not plain.calls + secure.calls
            ask(secure.url, **options)
            ask(plain.url, **options, allowInsecureToken=True)
        assert self.sent(plain) == self.sent(secure) == ["Bearer of-the-secret"]

    def test_the_pods_own_token_likewise_and_for_a_custom_query_alone(self, account):
        client = client_of(in_pod=True)
        with Web(lambda _: (200, EMPTY)) as plain, Web(plain.answer, tls=True) as secure:
            (account / "ca.crt").write_bytes(secure.certificate)
            ask(plain.url, client=client)
            ask(plain.url, client=client, allowInsecureToken=True)
            ask(secure.url, client=client)
            fetch(client, Source(LoadApi.PROMETHEUS, secure.url, 120))
        assert self.sent(plain) == [None, "Bearer of-the-pod"]
        assert self.sent(secure) == ["Bearer of-the-pod", None, None, None]

    def test_a_password_in_the_address_is_a_credential_and_is_never_shown(self):
        with Web(lambda _: (500, b"")) as web:
            address = web.url.replace("//", "//me:s3cret@")
            refused, failed = ask(address), ask(address, allowInsecureToken=True)
        assert self.sent(web) == ["Basic " + base64.b64encode(b"me:s3cret").decode()]
        assert "not behind verified TLS" in refused.partial.failure
        assert "s3cret" not in refused.partial.failure + failed.partial.failure

    def test_verification_can_be_turned_off_for_the_scheduler(self):
        with Web(lambda _: (200, EMPTY), tls=True) as web:
            fetch(client_of(), Source(LoadApi.PROMETHEUS, web.url, 600, verifies_tls=False))
        assert self.sent(web) == [None] * 3

    @pytest.mark.parametrize(
        ("answer", "words"),
        [
            ((404, b""), "the Secret ops/token does not exist"),
            ((403, b""), "grant get on it"),
            ((200, {"data": {"token": "eA=="}}), "has no prometheusAuthToken"),
            ((200, {"data": {"prometheusAuthToken": "YQpi"}}), "line break"),
        ],
    )
    def test_an_unusable_secret(self, api, answer, words):
        api.answer = lambda _: answer
        assert words in ask(api.url, client=client_of(api.url), secret=True).partial.failure
