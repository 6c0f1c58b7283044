"""Lists, watches, events, Leases and back-offs on a real API server, through a faulty proxy."""

import threading
import time
from contextlib import ExitStack

import pytest

from restow._base.clock import SYSTEM_CLOCK
from restow._base.errors import RestowError
from restow._cluster.state import Unread
from restow._kube import feed, listing
from restow._kube.cache import WatchCache
from restow._kube.client import ServerClock, connect
from restow._kube.events import EventRecorder, Subject
from restow._kube.journal import JournalStore
from restow._kube.lease import LeaderElector
from restow._kube.listing import load_state
from restow._stored import config_map as stored
from tests.kube.hangs import follow_deadlines, hang_past_the_deadline
from tests.support import faulty_proxy as faults
from tests.support.access import UPSTREAM_RULES, rule, without
from tests.support.builders import budget, node, pod
from tests.support.faulty_proxy import ALWAYS, FaultyProxy, answer, first
from tests.support.processes import Child
from tests.support.programs import program
from tests.support.waiting import eventually

NAMES = {f"p{number}" for number in range(7)}
PATIENCE = 60
NOT_INSTALLED = {"Rollout": Unread.ABSENT}


@pytest.fixture(autouse=True)
def _no_hurry(monkeypatch):
    follow_deadlines(monkeypatch)
    monkeypatch.setattr("restow._kube.events._FLUSH_SECONDS", PATIENCE)
    monkeypatch.setattr("restow._kube.lease._RELEASE_SECONDS", PATIENCE)


@pytest.fixture
def proxy(cluster, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    cluster.stage(node("n1"), [pod(name, "n1") for name in NAMES])
    with FaultyProxy.before(cluster) as started:
        yield started


def client_of(kubeconfig, **options):
    return connect(str(kubeconfig), **options)


def cache_of(kubeconfig, **options):
    return WatchCache(client_of(kubeconfig, **options), threading.Event())


def pod_names(state):
    return {name for _, name in state.keys("Pod")}


def remove(cluster, name):
    cluster.api.delete("Pod", name, "shop", gracePeriodSeconds=0)


LIST_FAULTS = {
    "429": answer(429, Retry_After=0),
    "500": answer(500),
    "a hang": hang_past_the_deadline,
    "half a page": faults.cut_short,
}


@pytest.mark.parametrize("fault", LIST_FAULTS.values(), ids=list(LIST_FAULTS))
def test_a_list_outlives_a_fault_in_its_middle(fault, proxy):
    broken = proxy.on(faults.NEXT_POD_PAGE, fault, skip=1)
    state = load_state(client_of(proxy.kubeconfig))
    assert (broken.fired, pod_names(state), state.unread) == (1, NAMES, NOT_INSTALLED)


@pytest.mark.parametrize("watching", [False, True])
def test_a_list_that_expires_starts_over_and_forgets_its_first_try(watching, cluster, proxy):
    def expire(exchange):
        remove(cluster, "p0")
        answer(410)(exchange)

    proxy.on(faults.NEXT_POD_PAGE, expire, skip=1)
    if watching:
        with cache_of(proxy.kubeconfig) as cache:
            assert pod_names(cache.state) == NAMES - {"p0"}
    else:
        assert pod_names(load_state(client_of(proxy.kubeconfig))) == NAMES - {"p0"}


def test_a_kind_that_fails_to_list_is_an_error_and_never_an_empty_list(proxy):
    proxy.on("poddisruptionbudgets", answer(500), times=ALWAYS)
    with pytest.raises(RestowError, match=r"poddisruptionbudgets.* 500"):
        load_state(client_of(proxy.kubeconfig))
    with (
        pytest.raises(RestowError, match=r"poddisruptionbudgets.* 500"),
        cache_of(proxy.kubeconfig),
    ):
        pass


def test_forbidden_kinds_are_recorded_and_forbidden_pods_are_an_error(cluster):
    upstream = cluster.kubeconfig_allowing(UPSTREAM_RULES)
    state = load_state(client_of(upstream))
    assert state.unread["ReplicaSet"] is Unread.FORBIDDEN
    assert "PodDisruptionBudget" not in state.unread
    with cache_of(upstream) as cache:
        assert cache.state.unread == state.unread
    blind = cluster.kubeconfig_allowing(without(UPSTREAM_RULES, "pods"))
    with pytest.raises(RestowError, match="no permission to list pods"):
        load_state(client_of(blind))


WATCH_FAULTS = {
    "a cut": (lambda proxy: proxy.cut_watches(), 1),
    "silence": (lambda proxy: None, 1),
    "500": (lambda proxy: proxy.fail_watches(500), 1),
    "429": (lambda proxy: proxy.fail_watches(429), 1),
    "410": (lambda proxy: proxy.fail_watches(410, faults.POD_WATCH), 2),
}


@pytest.mark.parametrize(("fault", "lists"), WATCH_FAULTS.values(), ids=list(WATCH_FAULTS))
def test_the_cache_learns_what_a_broken_watch_withheld(fault, lists, cluster, proxy, monkeypatch):
    monkeypatch.setattr(feed, "_MOST_QUEUED", 1)
    with cache_of(proxy.kubeconfig) as cache:
        assert cache.catch_up(PATIENCE, PATIENCE)
        eventually(lambda: proxy.open_watches(faults.POD_WATCH + r".*timeoutSeconds=\d\d"))
        changes = []
        cache.listeners.append(changes.append)
        proxy.silence_watches()
        remove(cluster, "p0")
        cluster.api.create(pod("new", "n1"))
        fault(proxy)
        if lists == 2:
            eventually(lambda: cache.breaks)
        assert cache.catch_up(0, PATIENCE)
        assert pod_names(cache.state) == NAMES - {"p0"} | {"new"}
        assert ("Pod", "shop", "p0", None) in changes
    assert len(proxy.seen(faults.POD_LIST + r"\d+$")) == lists


def test_the_cache_says_that_it_is_stale_until_the_server_answers_again(proxy):
    with cache_of(proxy.kubeconfig) as cache:
        proxy.on(faults.NODE_WATCH, answer(500), times=ALWAYS)
        # Again and again: a watch that was being opened escapes one cut.
        eventually(lambda: proxy.cut_watches(faults.NODE_WATCH) or "500" in cache.problem)
        assert not cache.fresh
        assert not cache.catch_up(PATIENCE, timeout=0.2)
        proxy.mend()
        assert cache.catch_up(PATIENCE, PATIENCE)
        assert cache.fresh


def test_a_kind_that_was_readable_counts_as_forbidden_only_if_the_refusal_lasts(cluster, proxy):
    budgets = "poddisruptionbudgets"
    cluster.stage(budget("web", allowed=0))
    client = client_of(proxy.kubeconfig)
    with WatchCache(client, threading.Event()) as cache:
        # A probe that is still open would count as proof, and no refusal would be met.
        eventually(lambda: proxy.open_watches(budgets + r".*timeoutSeconds=\d\d"))
        brief = proxy.on(budgets, answer(403), times=2)  # A watch, and then a list.
        assert cache.catch_up(0, PATIENCE)
        assert (brief.fired, cache.state.unread) == (2, NOT_INSTALLED)
        assert list(cache.state.keys("PodDisruptionBudget")) == [("shop", "web")]
        proxy.on(budgets, answer(403), times=ALWAYS)
        client.timeout = 4  # How long a refusal must last. A read that this cuts short is repeated.
        assert cache.catch_up(0, PATIENCE)
        assert cache.state.unread == NOT_INSTALLED | {"PodDisruptionBudget": Unread.FORBIDDEN}


def test_a_role_that_may_not_watch_is_served_by_lists(cluster):
    cluster.stage(node("n1"))
    with cache_of(cluster.kubeconfig_allowing([rule("", "nodes pods", ["list"])])) as cache:
        cluster.stage(pod("new", "n1"))
        assert cache.catch_up(0, PATIENCE)
        assert pod_names(cache.state) == {"new"}


def test_impersonation_takes_on_the_other_users_rights(cluster, tmp_path):
    config = cluster.kubeconfig.read_text().replace('"token"', '"as": "nobody", "token"')
    (tmp_path / "config").write_text(config)
    assert client_of(cluster.kubeconfig).allows("list", "pods")
    assert not client_of(tmp_path / "config").allows("list", "pods")


def test_events_are_flushed_and_written_once_despite_a_lost_answer(cluster, proxy):
    proxy.on("^POST .*/events", faults.carry_out_then(faults.drop))
    with EventRecorder(client_of(proxy.kubeconfig), writers=2) as events:
        for name in ("p0", "p" * 253):
            events.record(Subject("shop", name), "Normal", "Why", "Descheduled", "é" * 2000)
    assert [event["message"] for event in cluster.api.list("Event", "shop")] == [
        "é" * 510 + " ..."
    ] * 2


def test_events_fall_back_to_the_core_group(cluster):
    client = client_of(cluster.kubeconfig_allowing([rule("", "events", ["create"])]))
    with EventRecorder(client) as events:
        events.record(Subject("default", "p0"), "Warning", "Why", "Descheduled", "note")
    assert len(cluster.api.list("Event", "default", fieldSelector="reason=Why")) == 1


def elector_of(kubeconfig, name="descheduler", *, brief=False, **options):
    """Only a Lease that the test waits out is brief: a stall of the machine loses no other."""
    durations = (4, 3) if brief else (137, 107)
    return LeaderElector(client_of(kubeconfig), "kube-system", name, *durations, 0.2, **options)


def test_a_leader_that_is_cut_off_stops_leading_before_the_standby_starts(cluster, proxy):
    never, told = threading.Event(), threading.Event()
    upstream = cluster.kubeconfig_allowing(UPSTREAM_RULES)
    leader = elector_of(proxy.kubeconfig, brief=True, on_lost=told.set)
    with leader, elector_of(upstream) as standby:
        assert leader.wait_until_leading(never)
        proxy.on("leases", faults.hang, times=ALWAYS)
        assert standby.wait_until_leading(never)
        assert (leader.leading, standby.leading) == (False, True)
        assert told.wait(PATIENCE)
        proxy.mend()
    spec = cluster.api.get("Lease", "descheduler", "kube-system")["spec"]
    assert (spec.get("holderIdentity", ""), spec["leaseTransitions"]) == ("", 1)


def test_a_go_process_and_ours_take_turns_on_one_lease(cluster):
    def holder():
        lease = cluster.api.get("Lease", "shared", "kube-system")
        return lease["spec"].get("holderIdentity")

    def renewals():
        return sum(it.verb == "update" for it in cluster.apiserver.writes())

    flags = "resource-name=shared lease-duration=137s renew-deadline=107s retry-period=200ms"
    go = [program("kube-scheduler"), f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0"]
    go += [f"--leader-elect-{flag}" for flag in flags.split()]
    give_up = threading.Event()
    with ExitStack() as stack:
        with elector_of(cluster.kubeconfig, "shared") as ours:
            assert ours.wait_until_leading(give_up)
            stack.enter_context(Child(go)).wait_for_output("attempting to acquire leader lease")
            enough = renewals() + 15  # Meanwhile it makes about as many attempts.
            eventually(lambda: renewals() >= enough)
            assert holder() == ours.identity
        theirs = eventually(holder)
        threading.Timer(3, give_up.set).start()
        with elector_of(cluster.kubeconfig, "shared") as ours:
            assert not ours.wait_until_leading(give_up)
        assert holder() == theirs


def test_a_renewal_that_fails_in_any_way_ends_the_lead_and_says_so(cluster, monkeypatch):
    told = threading.Event()
    with elector_of(cluster.kubeconfig, on_lost=told.set) as leader:
        assert leader.wait_until_leading(threading.Event())
        monkeypatch.setattr(leader, "_claim", lambda *_: 1 / 0)
        assert told.wait(PATIENCE)
        assert not leader.leading


def test_a_forbidden_lease_is_an_error_and_not_an_idle_standby(cluster):
    elector = elector_of(cluster.kubeconfig_allowing(without(UPSTREAM_RULES, "leases")))
    with pytest.raises(RestowError, match="no permission for the Lease kube-system/descheduler"):
        elector.wait_until_leading(threading.Event())


def test_a_standby_outlives_a_brief_refusal_but_not_a_lasting_one(cluster, proxy):
    give_up = threading.Event()
    timer = threading.Timer(PATIENCE, give_up.set)
    timer.daemon = True
    timer.start()
    with ExitStack() as leading:
        assert leading.enter_context(elector_of(cluster.kubeconfig)).wait_until_leading(give_up)
        proxy.on("leases", answer(403), skip=1, times=ALWAYS)
        with pytest.raises(RestowError, match="no permission for the Lease"):
            elector_of(proxy.kubeconfig, brief=True).wait_until_leading(give_up)
        proxy.mend()
        proxy.on("leases", answer(403), skip=1)
        proxy.on("leases", first(lambda _: leading.close()), skip=1)
        with elector_of(proxy.kubeconfig) as standby:
            assert standby.wait_until_leading(give_up)


MISSED = stored.after_miss(None, time.time(), "it came back")


def resting(kubeconfig, **backoffs):
    store = JournalStore(client_of(kubeconfig), SYSTEM_CLOCK)
    for workload, backoff in backoffs.items():
        store.rest(workload, backoff)
    store.sync()
    return store


def test_back_offs_of_two_writers_are_merged(cluster, proxy):
    other = resting(cluster.kubeconfig, lifted=MISSED)
    proxy.on("^PUT .*/configmaps", first(lambda _: resting(cluster.kubeconfig, theirs=MISSED)))
    resting(proxy.kubeconfig, ours=MISSED, lifted=None)
    assert other.load().backoffs == {"ours": MISSED, "theirs": MISSED}


def test_back_offs_stay_in_memory_under_upstreams_role_which_is_said_once(cluster, capsys):
    store = resting(cluster.kubeconfig_allowing(UPSTREAM_RULES), a=MISSED)
    store.rest("b", MISSED)
    store.sync()
    assert store.load().backoffs == {"a": MISSED, "b": MISSED}
    assert capsys.readouterr().err.count("in memory only") == 1


def test_back_offs_in_a_newer_format_are_left_as_they_are(cluster):
    cluster.api.create(stored.config_map({"backoff.json": '{"version": 2}'}))
    assert list(resting(cluster.kubeconfig, a=MISSED).load().backoffs) == ["a"]
    data = cluster.api.get("ConfigMap", stored.NAME, stored.NAMESPACE)["data"]
    assert data["backoff.json"] == '{"version": 2}'


def test_the_time_is_the_api_servers(cluster, monkeypatch):
    client, truth = client_of(cluster.kubeconfig), time.time
    monkeypatch.setattr(time, "time", lambda: truth() + 7200)
    client.request("GET", "/version")
    assert abs(ServerClock(client).now() - truth()) < 60


def test_one_wait_renews_the_proofs_that_would_soon_fall_due(cluster):
    with cache_of(cluster.kubeconfig) as cache:
        assert cache.catch_up(0, PATIENCE)
        began = time.monotonic()
        overdue, nearly_due = cache._feeds[-2:]
        overdue.heard_at, nearly_due.heard_at = began - 2 * PATIENCE, began - PATIENCE / 2
        assert cache.catch_up(PATIENCE, PATIENCE)
        assert min(overdue.heard_at, nearly_due.heard_at) > began


STREAM_FAULTS = {
    **LIST_FAULTS,
    "a server that lags, and says so": answer(
        504, faults.status(504, "Too large resource version")
    ),
    "an old list": answer(200, b'{"kind":"PodList","metadata":{"resourceVersion":"1"},"items":[]}'),
}


@pytest.mark.parametrize("fault", [None, *STREAM_FAULTS.values()], ids=["none", *STREAM_FAULTS])
def test_a_long_list_is_streamed_and_paged_if_that_fails(cluster, proxy, monkeypatch, fault):
    monkeypatch.setattr(listing, "STREAMED_ABOVE", 2)
    monkeypatch.setattr(listing, "_HEAD_START_SECONDS", PATIENCE)
    stream = r"/pods\?resourceVersion=[1-9]\d*&resourceVersionMatch=NotOlderThan"
    if fault:
        proxy.on(stream, fault)
    # The store's version is then ahead of the last change to a pod.
    cluster.stage(node("later"))
    cluster.apiserver.forget_requests()
    assert pod_names(load_state(client_of(proxy.kubeconfig))) == NAMES
    assert len(proxy.seen(stream)) == 1
    paged = any("continue=" in each.uri for each in cluster.apiserver.requests())
    assert paged == bool(fault)


def test_a_long_list_does_not_wait_for_a_cache_that_is_behind(cluster, proxy, monkeypatch):
    monkeypatch.setattr(listing, "STREAMED_ABOVE", 2)
    monkeypatch.setattr(listing, "_HEAD_START_SECONDS", 0)
    proxy.on("resourceVersionMatch=NotOlderThan", faults.hang)
    # The stream never ends, so only a list that doesn't wait for it comes back.
    assert pod_names(load_state(client_of(proxy.kubeconfig, timeout=3600))) == NAMES
    assert len(proxy.seen(rf"/pods\?limit={listing.PAGE_SIZE}$")) == 1
