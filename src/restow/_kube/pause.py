"""Pause and resume moves. A pause is an annotation on a namespace, which every role can read."""

from collections.abc import Iterator
from urllib.parse import quote

from restow._base.clock import format_time
from restow._base.errors import RestowError
from restow._base.phrases import quoted
from restow._cluster.kinds import KINDS
from restow._cluster.records import PAUSE_REASON, PAUSED, Pause, WireNamespace, read_namespace
from restow._kube.client import MERGE_PATCH, Client, ServerClock
from restow._kube.errors import ApiError, NoPermissionError, explaining
from restow._kube.journal import JournalStore
from restow._stored.config_map import NAMESPACE, pause_scope


def pause(client: Client, namespace: str, seconds: float | None, reason: str | None) -> str:
    """Pause the moves of a namespace, and return a sentence that describes the pause."""
    _pause_of(client, namespace)  # This checks the namespace, and learns the server's time.
    until = "true" if seconds is None else format_time(ServerClock(client).now() + seconds)
    _annotate(client, namespace, until, reason)
    return f"{pause_scope(namespace)} paused{_pause_of(client, namespace)}"


def resume(client: Client, namespace: str) -> Iterator[str]:
    """Lift a pause, and yield what was done. Resuming the whole cluster also lifts the brake."""
    clock = ServerClock(client)
    if _pause_of(client, namespace):
        _annotate(client, namespace, None, None)
        yield f"{pause_scope(namespace)} resumed"
    else:
        yield "there was no pause" + ("" if namespace == NAMESPACE else f" in {namespace}")
    if namespace != NAMESPACE:
        if (wider := _pause_of(client, NAMESPACE)) and wider.until > clock.now():
            yield f"{pause_scope(NAMESPACE)} still paused{wider}; resume without -n lifts that"
        return
    store = JournalStore(client, clock)
    lessons = store.load().lessons()
    if lessons.wary or lessons.failed_starts:
        store.update(resumed_at=clock.now())
        store.sync()
    if store.stored.doubt:
        raise RestowError(f"the brake can't be lifted: {store.stored.doubt}")
    yield "the brake is lifted" if lessons.brake else "the brake was not on"


def _path(namespace: str) -> str:
    return f"{KINDS['Namespace'].path}/{quote(namespace, safe='')}"


def _pause_of(client: Client, namespace: str) -> Pause | None:
    missing = RestowError(f"the cluster has no namespace {quoted(namespace)}")
    with explaining({400: missing, 404: missing}):
        return read_namespace(client.get(_path(namespace), WireNamespace)).pause


def _annotate(client: Client, namespace: str, until: str | None, reason: str | None) -> None:
    patch = {"metadata": {"annotations": {PAUSED: until, PAUSE_REASON: reason}}}
    try:
        client.request("PATCH", _path(namespace), body=patch, content_type=MERGE_PATCH)
    except ApiError as error:
        if error.status == 403:
            need = f"this needs patch on the namespace {namespace}"
            raise NoPermissionError(f"{need}: {error}") from None
        raise
