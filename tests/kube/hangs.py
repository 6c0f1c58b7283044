"""A hang that uses up the time of its own request, so that no other needs a short timeout."""

from restow._kube.connection.deadline import _Reader
from tests.support.faulty_proxy import hang
from tests.support.waiting import eventually

_waiting = {}


def follow_deadlines(monkeypatch):
    readinto = _Reader.readinto

    def noted(reader, buffer):
        address = reader._connection.getsockname()
        _waiting[address] = reader
        try:
            return readinto(reader, buffer)
        finally:
            _waiting.pop(address, None)

    monkeypatch.setattr(_Reader, "readinto", noted)


def hang_past_the_deadline(exchange):
    """A fault, for a test that has called `follow_deadlines`."""
    eventually(lambda: _waiting.get(exchange.client_address))._ends_at = 0
    hang(exchange)
