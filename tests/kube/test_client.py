import pytest

from restow._base.errors import RestowError
from restow._kube import client as client_module
from restow._kube.client import Throttle, connect
from restow._kube.errors import ApiError, StoppedError, TransportError
from restow._kube.eviction import Outcome, evict
from restow._kube.listing import server_version
from tests.support.faulty_proxy import ALWAYS, answer, drop, hang, status, trickle
from tests.support.processes import free_port


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client_module, "_LONGEST_PAUSE_SECONDS", 0.01)


STALLS = {
    "silence": hang,
    "trickling headers": trickle(b"HTTP/1.1 200 OK\r\nX-Slow: "),
    "a trickling body": trickle(b"HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n"),
}


@pytest.mark.parametrize("fault", STALLS.values(), ids=list(STALLS))
def test_every_answer_has_a_deadline(fault, server):
    server.on("", fault)
    with pytest.raises(TransportError, match=r"no whole answer in 0\.3s"):
        connect(server.kubeconfig()).request("GET", "/", timeout=0.3, attempts=1)


def test_a_read_is_given_up_once_it_is_not_wanted(server):
    server.on("", hang)
    with pytest.raises(StoppedError):
        connect(server.kubeconfig(), timeout=9).request(
            "GET", "/", wanted=lambda: not server.seen()
        )


def test_a_write_is_not_repeated_once_it_is_not_wanted(server):
    server.on("", answer(429, Retry_After=1), times=ALWAYS)
    with pytest.raises(StoppedError):
        connect(server.kubeconfig()).request("POST", "/", body={}, wanted=lambda: not server.seen())
    assert len(server.seen()) == 1


BUDGET = status(429, "Cannot evict") | {"details": {"causes": [{"reason": "DisruptionBudget"}]}}
ATTEMPTS = {
    "a read after 500": ("GET", answer(500), 4),
    "a read after 429": ("GET", answer(429), 4),
    "a read after a broken connection": ("GET", drop, 4),
    "not a read after 403": ("GET", answer(403), 1),
    "once after 401": ("POST", answer(401), 2),
    "a write that was throttled": ("POST", answer(429, b"Too many requests", Retry_After=1), 4),
    "not a write that a budget refused": ("POST", answer(429, BUDGET, Retry_After=10), 1),
    "not a write after 500": ("POST", answer(500, Retry_After=1), 1),
    "not a write after a broken connection": ("POST", drop, 1),
    "no redirect is followed": ("GET", answer(307, Location="/elsewhere"), 1),
}


@pytest.mark.parametrize(("method", "fault", "sent"), ATTEMPTS.values(), ids=list(ATTEMPTS))
def test_what_is_tried_again(method, fault, sent, server):
    server.on("", fault, times=ALWAYS)
    with pytest.raises((ApiError, TransportError)):
        connect(server.kubeconfig()).request(method, "/")
    assert len(server.seen()) == sent


def test_an_unreachable_server_is_named_and_surely_evicted_nothing(server):
    url = f"https://127.0.0.1:{free_port()}"
    client = connect(server.kubeconfig(cluster={"server": url}))
    with pytest.raises(
        RestowError, match=f"cannot reach the API server at {url}: Connection refused"
    ):
        server_version(client)
    assert evict(client, "shop", "web", "1").outcome is Outcome.UNAVAILABLE


def test_a_server_that_is_not_kubernetes_is_named(server):
    server.on("", answer(200, b"<html>Sign in</html>"))
    with pytest.raises(RestowError, match="did not answer as a Kubernetes API server"):
        server_version(connect(server.kubeconfig()))


def test_a_managed_clusters_version_is_read(server):
    server.on("", answer(200, {"major": "1", "minor": "31+"}))
    assert server_version(connect(server.kubeconfig())) == (1, 31)


def test_a_throttle_lets_a_burst_through_and_spaces_the_rest():
    throttle = Throttle(qps=2, burst=2)
    assert [throttle.reserve(100) for _ in range(4)] == [0, 0, 0.5, 1]
    assert [throttle.reserve(200) for _ in range(3)] == [0, 0, 0.5]
    assert [Throttle(qps=0, burst=1).reserve(100) for _ in range(2)] == [0, 0]
