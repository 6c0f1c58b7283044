"""Supply the current credentials, as tokens rotate and certificates are renewed."""

import base64
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final
from urllib.parse import quote

from restow._base.errors import RestowError
from restow._kube.connection.kubeconfig import Target, User, read_file
from restow._kube.connection.tls import read_pem

# client-go rereads as often. The kubelet swaps a token at least two minutes before it expires.
_REREAD_SECONDS: Final = 60.0
_EXPIRY_MARGIN_SECONDS: Final = 10.0


@dataclass(frozen=True, slots=True, repr=False)
class Proof:
    """What one request authenticates with: an Authorization header, a key pair, or both."""

    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""


class Credentials:
    def __init__(self, target: Target, clock: Callable[[], float] = time.time) -> None:
        self._target = target
        self._clock = clock
        self._lock = threading.Lock()
        self._proof: Proof | None = None
        self._good_until = -math.inf

    def current(self) -> Proof:
        with self._lock:
            if self._proof is None or self._clock() >= self._good_until:
                self._proof, self._good_until = self._obtain()
            return self._proof

    def rejected(self, proof: Proof) -> None:
        """Expire credentials that got a 401, unless another thread has renewed them already."""
        with self._lock:
            if proof is self._proof:
                self._good_until = -math.inf

    def _obtain(self) -> tuple[Proof, float]:
        user = self._target.user
        try:
            proof = _from_kubeconfig(user)
        except RestowError:
            if self._proof is None:
                raise
            # A file that is being swapped is no reason to drop what still works.
            return self._proof, self._clock() + 1
        if user.exec is None or proof.authorization or proof.certificate:
            return proof, self._clock() + _REREAD_SECONDS

        from restow._kube.connection.exec_plugin import run_plugin

        issued = run_plugin(user.exec, self._target.cluster)
        expiry = issued.expiration_timestamp
        certificate, key = issued.client_certificate_data, issued.client_key_data
        proof = Proof(bearer(issued.token), certificate.encode(), key.encode())
        return proof, expiry.timestamp() - _EXPIRY_MARGIN_SECONDS if expiry else math.inf


def impersonation_headers(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if not all(value.isprintable() for _, value in headers):
        raise RestowError("a name to impersonate in the kubeconfig holds a control character")
    # http.client writes a header as Latin-1, and the server reads it as UTF-8.
    return [(name, value.encode().decode("latin-1")) for name, value in headers if value]


def _from_kubeconfig(user: User) -> Proof:
    return Proof(
        _authorization(user),
        read_pem(user.client_certificate_data, user.client_certificate, "client-certificate"),
        read_pem(user.client_key_data, user.client_key, "client-key"),
    )


def _authorization(user: User) -> str:
    if user.token_file:
        token = read_file(user.token_file, "token file").decode(errors="replace").strip()
        if not token:
            raise RestowError(f"{user.token_file}: the token file is empty")
        return bearer(token)
    if user.token:
        return bearer(user.token)
    if user.username:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    if user.auth_provider is None:
        return ""
    if user.auth_provider.name == "oidc" and "id-token" in user.auth_provider.config:
        return bearer(user.auth_provider.config["id-token"])
    raise RestowError(
        f'the kubeconfig\'s auth-provider "{user.auth_provider.name}" is not supported; '
        "use its exec credential plugin"
    )


def bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise RestowError("the token holds a line break or a character that is not ASCII")
    return f"Bearer {token}" if token else ""
