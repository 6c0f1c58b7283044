"""Change a live cluster: pause, resume, undo and untaint.

`tell` is called for each step as it is taken, since a later step may fail.
"""

from restow._app import Say, Sources
from restow._base.errors import RestowError
from restow._cluster.placement import STEERING_TAINT
from restow._kube import pause as pausing
from restow._kube.client import connect
from restow._kube.errors import ApiError


def pause(server: Sources, namespace: str, seconds: float | None, reason: str | None) -> str:
    """Pause moves, and return a sentence about the pause that now holds."""
    with connect(server.kubeconfig, server.context, writing=True) as client:
        return pausing.pause(client, namespace, seconds, reason)


def resume(server: Sources, namespace: str, tell: Say) -> None:
    with connect(server.kubeconfig, server.context, writing=True) as client:
        for done in pausing.resume(client, namespace):
            tell(done)


def undo(server: Sources, timeout: float, tell: Say) -> None:
    from restow._rebalancer.undo import undo

    done = ""
    with connect(server.kubeconfig, server.context, writing=True) as client:
        for done in undo(client, timeout):
            tell(done)
    if not done:
        tell("No pod is released, and no node has a taint of Restow's")


def untaint(server: Sources, tell: Say) -> None:
    from restow._kube.steering import list_steered, set_steered

    refusals = []
    with connect(server.kubeconfig, server.context, writing=True) as client:
        names = sorted(set(list_steered(client)))
        for name in names:
            try:
                if set_steered(client, name, steered=False):
                    tell(f"Removed {STEERING_TAINT} from {name}")
            except ApiError as error:
                refusals.append(str(error))
    if refusals:
        raise RestowError("\n".join(refusals))
    if not names:
        tell(f"No node has {STEERING_TAINT}")
