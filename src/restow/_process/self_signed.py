"""Make a self-signed certificate in memory.

The server runs this file as a short-lived child process. Importing `cryptography` takes 12 MiB for
good, which would take Restow over its memory limit on the largest cluster.
"""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

from restow._base.errors import RestowError


def self_signed_pair_from_child(*, rsa_key: bool) -> tuple[bytes, bytes]:
    command = [sys.executable, "-P", __file__, "rsa" if rsa_key else "ec"]
    # In a process group of its own, it is spared the Ctrl-C that its parent handles.
    done = subprocess.run(command, capture_output=True, check=False, process_group=0)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RestowError(f"cannot make a certificate ({cause}); give one with --tls-cert-file")
    certificate, _, key = done.stdout.partition(b"\0")
    return certificate, key


def self_signed_pair(name: str = "localhost", *, rsa_key: bool = False) -> tuple[bytes, bytes]:
    """Return a new certificate and its key, in PEM."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec, rsa

    curve = ec.SECP256R1()
    key = rsa.generate_private_key(65537, 2048) if rsa_key else ec.generate_private_key(curve)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return certificate.public_bytes(pem), key.private_bytes(pem, form, serialization.NoEncryption())


if __name__ == "__main__":
    sys.stdout.buffer.write(b"\0".join(self_signed_pair(rsa_key=sys.argv[1] == "rsa")))
