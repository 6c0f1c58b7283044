"""TLS contexts from PEM text, without writing a key to a disk."""

import base64
import os
import ssl
import tempfile
from typing import IO

from restow._base.errors import RestowError
from restow._kube.connection.kubeconfig import Cluster, read_file


def read_pem(data: str, path: str, key: str) -> bytes:
    """Decode a kubeconfig's `<key>-data`, or else read the file that its `<key>` names."""
    if not data:
        return read_file(path, key) if path else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise RestowError(f"the kubeconfig's {key}-data is not base64") from None


def read_authority(cluster: Cluster) -> bytes:
    data, path = cluster.certificate_authority_data, cluster.certificate_authority
    return read_pem(data, path, "certificate-authority")


def client_context(cluster: Cluster, certificate: bytes, key: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Go trusts any certificate of the bundle, not only a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    authority = read_authority(cluster)
    if cluster.insecure_skip_tls_verify:
        if authority:
            raise RestowError(
                "the kubeconfig has both a certificate-authority and insecure-skip-tls-verify; "
                "remove one"
            )
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        try:
            context.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise RestowError("the certificate-authority holds no PEM certificate") from None
    else:
        context.load_default_certs()
    if certificate or key:
        try:
            load_key_pair(context, certificate, key)
        except ssl.SSLError:
            raise RestowError(
                "the client-certificate and client-key are not a matching, unencrypted PEM pair"
            ) from None
    return context


def load_key_pair(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    """Load a key pair through a file in memory: `ssl` needs a path, and disks may be read-only."""
    file: IO[bytes]
    if hasattr(os, "memfd_create"):
        file = os.fdopen(os.memfd_create("key-pair"), "wb")
        path = f"/proc/self/fd/{file.fileno()}"
    else:
        file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        path = file.name
    with file:
        file.write(certificate + b"\n" + key)
        file.flush()
        # Without a password, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(path, password="")
