"""The server's side of TLS: which certificate, versions and ciphers a client is offered.

Nothing is written to disk, since the root is read-only. Certificate files are read again when they
change, as cert-manager renews them under a running process.
"""

import re
import ssl
import threading
from pathlib import Path

from restow._base import log
from restow._base.errors import RestowError
from restow._kube.connection.tls import load_key_pair
from restow._process.self_signed import self_signed_pair_from_child
from restow._process.settings import KeyPair, Tls

# Go's IDs for OpenSSL's curves, the best supported first. `ssl` can name only one.
_CURVES = {23: "prime256v1", 24: "secp384r1", 25: "secp521r1", 29: "X25519"}
_TLS13_SUITE = re.compile(r"TLS_(AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305_SHA256)")
_TLS12_SUITE = re.compile(
    r"TLS_(?:(ECDHE_(?:ECDSA|RSA))|RSA)_WITH_"
    r"(AES_(?:128|256)_(?:CBC|GCM)_SHA(?:256|384)?|CHACHA20_POLY1305(?:_SHA256)?"
    r"|RC4_128_SHA|3DES_EDE_CBC_SHA)"
)


class ServerContexts:
    """Gives each connection the TLS context that the flags and the files now call for."""

    def __init__(self, tls: Tls) -> None:
        self._tls = tls
        self._lock = threading.Lock()
        # Upstream's own certificate is RSA, so a list written for it may name no other suite.
        suites = " ".join(tls.cipher_suites)
        needs_rsa = "_RSA_" in suites and "_ECDSA_" not in suites
        self._self_signed = None if tls.key_pair else self_signed_pair_from_child(rsa_key=needs_rsa)
        self._stamps = self._file_stamps()
        self._context = self._build()

    def current(self) -> ssl.SSLContext:
        with self._lock:
            stamps = self._file_stamps()
            if stamps != self._stamps:
                self._stamps = stamps
                try:
                    self._context = self._build()
                except RestowError as error:
                    log.error("Keeping the last good certificate", err=error)
            return self._context

    def _file_stamps(self) -> list[tuple[int, int] | None]:
        pairs = filter(None, (self._tls.key_pair, *self._tls.named_key_pairs))
        return [_stamp(name) for pair in pairs for name in (pair.certificate_file, pair.key_file)]

    def _build(self) -> ssl.SSLContext:
        default = self._context_for(self._tls.key_pair)
        by_name: dict[str, ssl.SSLContext] = {}
        # Names given in the flag beat names found in a certificate; otherwise the first pair wins.
        for pair in sorted(self._tls.named_key_pairs, key=lambda pair: not pair.names):
            context = self._context_for(pair)
            for name in pair.names or _certificate_names(pair):
                by_name.setdefault(name.lower(), context)

        def choose(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
            exact = (name or "").lower()
            wildcard = "*." + exact.partition(".")[2]
            if chosen := by_name.get(exact) or by_name.get(wildcard):
                connection.context = chosen

        default.sni_callback = choose if by_name else None
        return default

    def _context_for(self, pair: KeyPair | None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _restrict(context, self._tls)
        if pair:
            _load_files(context, pair)
        elif self._self_signed:
            load_key_pair(context, *self._self_signed)
        return context


def _stamp(name: str) -> tuple[int, int] | None:
    try:
        status = Path(name).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _load_files(context: ssl.SSLContext, pair: KeyPair) -> None:
    try:
        # The empty password makes an encrypted key fail instead of prompting.
        context.load_cert_chain(pair.certificate_file, pair.key_file, password="")
    except OSError as error:
        is_unusable = isinstance(error, ssl.SSLError)
        cause = "not a PEM certificate and its unencrypted key" if is_unusable else error.strerror
        raise RestowError(f"{pair.certificate_file} and {pair.key_file}: {cause}") from None


def _restrict(context: ssl.SSLContext, tls: Tls) -> None:
    # As in Go, the list governs TLS 1.2 alone; one with no such suite leaves only TLS 1.3.
    suites = [_openssl_name(name) for name in tls.cipher_suites if not _TLS13_SUITE.fullmatch(name)]
    only_tls13 = tls.only_tls13 or (tls.cipher_suites and not suites)
    context.minimum_version = ssl.TLSVersion.TLSv1_3 if only_tls13 else ssl.TLSVersion.TLSv1_2
    try:
        if suites:
            context.set_ciphers(":".join(suites))
    except ssl.SSLError:
        raise RestowError("--tls-cipher-suites: OpenSSL offers none of these") from None
    if tls.curve_ids:
        known = [name for curve_id, name in _CURVES.items() if curve_id in tls.curve_ids]
        if not known:
            raise RestowError("--tls-curve-preferences: include one of 23, 24, 25 and 29")
        context.set_ecdh_curve(known[0])


def _openssl_name(suite: str) -> str:
    match = _TLS12_SUITE.fullmatch(suite)
    if not match:
        raise RestowError(
            f'--tls-cipher-suites: "{suite}" is not a cipher suite; '
            "write it like TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
        )
    exchange, cipher = match.groups()
    cipher = cipher.replace("AES_", "AES").replace("_CBC", "").replace("1305_SHA256", "1305")
    return "_".join(filter(None, (exchange, cipher))).replace("_", "-")


def _certificate_names(pair: KeyPair) -> list[str]:
    from cryptography import x509

    try:
        certificate = x509.load_pem_x509_certificate(Path(pair.certificate_file).read_bytes())
    except (OSError, ValueError) as error:
        raise RestowError(f"{pair.certificate_file}: {error}") from None
    common = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    names = [str(attribute.value) for attribute in common]
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            names += extension.value.get_values_for_type(x509.DNSName)
    return names
