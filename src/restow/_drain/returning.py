"""Tell when a node that was patched in place is alive again.

Ready alone shows nothing: `ssh reboot` returns while the node still reads Ready, and it goes on
doing so until the node controller misses its Lease.
"""

from typing import Final

from restow._kube.machine import Machine

ALIVE_SECONDS: Final = 30.0
# A kubelet renews its Lease every 10 seconds, so a longer gap means that it has been away.
_LONGEST_GAP_SECONDS: Final = 15.0


class NodeLiveness:
    """Judges from the readings taken after a node's command whether the node is alive."""

    def __init__(self, boot_id: str) -> None:
        self._boot_id = boot_id  # from before the command
        self._renewal: str | None = None
        self._first = self._last = -_LONGEST_GAP_SECONDS  # the span of renewals without a gap

    def is_alive(self, machine: Machine, renewal: str | None, now: float) -> bool:
        if machine.ready and self._boot_id and machine.boot_id not in ("", self._boot_id):
            return True
        renewed = self._renewal is not None and renewal not in (None, self._renewal)
        self._renewal = renewal
        if not machine.ready:
            self._first = self._last = -_LONGEST_GAP_SECONDS
        elif renewed:
            unbroken = now - self._last < _LONGEST_GAP_SECONDS
            self._first, self._last = self._first if unbroken else now, now
        return self._last - self._first >= ALIVE_SECONDS
