"""The ways in which a call to the API server fails."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec

from restow._base.errors import RestowError

_LONGEST_MESSAGE = 500


class _Cause(msgspec.Struct):
    reason: str = ""
    message: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class _ErrorStatus(msgspec.Struct):
    message: str
    code: int = 0
    details: _Details | None = None


class ApiError(RestowError):
    """The API server answered with an error status."""

    def __init__(self, call: str, status: int, body: bytes, retry_after: str = "") -> None:
        try:
            answer = msgspec.json.decode(body, type=_ErrorStatus)
        except (msgspec.DecodeError, UnicodeDecodeError):
            text = body[:_LONGEST_MESSAGE].decode(errors="replace")
            answer = _ErrorStatus(" ".join(text.split()))
        causes = answer.details.causes if answer.details else []
        self.status = status or answer.code
        self.message = answer.message
        self.causes: Mapping[str, str] = {cause.reason: cause.message for cause in causes}
        self.retry_after = float(retry_after) if retry_after.isdecimal() else None
        hint = "; the credentials are wrong or have expired" if self.status == 401 else ""
        super().__init__(f"{call}: the API server answered {self.status}: {self.message}{hint}")


class TransportError(RestowError):
    """No whole answer came. If the request was `sent`, the server may have carried it out."""

    def __init__(self, message: str, *, sent: bool, lasting: bool = False) -> None:
        super().__init__(message)
        self.sent = sent
        self.lasting = lasting


class NoPermissionError(RestowError):
    """The role lacks a right without which there is no work to do."""


class StoppedError(RestowError):
    """The caller no longer wanted the answer. Nothing was written."""

    def __init__(self) -> None:
        super().__init__("stopped before the API server had answered")


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Suppress an ApiError that has one of these HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


@contextmanager
def explaining(errors: Mapping[int, RestowError]) -> Iterator[None]:
    """Replace an ApiError with the clearer error that `errors` has for its HTTP status."""
    try:
        yield
    except ApiError as error:
        raise errors.get(error.status, error) from None
