"""A kube-apiserver on loopback, with token users and an audit log of what clients asked it."""

import contextlib
import json
import secrets
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.api import Api, ApiError
from tests.support.processes import Child, finished_lines, free_port
from tests.support.programs import KUBERNETES_VERSION, program

AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["harness", "system:apiserver", "system:anonymous"]},
        {"level": "Metadata"},
    ],
}


class Request(NamedTuple):
    user: str
    verb: str
    resource: str  # "pods" or "pods/eviction"; "" for paths such as /version
    key: str  # "namespace/name", as far as the request names them
    status: int
    uri: str


class ApiServer:
    """Two users may do anything: `admin`, and `harness`, whose requests are not recorded."""

    def __init__(self, directory, etcd_url, flags=(), version=KUBERNETES_VERSION, env=None):
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file = directory / "certificates" / "apiserver.crt"
        self.tokens = {user: secrets.token_hex(16) for user in ("admin", "harness")}
        self._directory = directory
        self._env = env
        self._audit_log = directory / "audit.log"
        self._audit_start = 0
        _write_certificate(self.ca_file)
        self._command = [
            program("kube-apiserver", version),
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            f"--cert-dir={self.ca_file.parent}",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--audit-log-path={self._audit_log}",
            "--audit-log-maxsize=1000000",  # MiB; a rotation would hide requests
            *self._write_settings(),
            *flags,
        ]
        self.admission_plugins = ()  # beside the default ones, from the next start
        self.child = None

    def _write_settings(self):
        key = _as_pem(ec.generate_private_key(ec.SECP256R1()))
        users = (f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items())
        files = {
            "service-account-key-file": key.decode(),
            "service-account-signing-key-file": key.decode(),
            "token-auth-file": "".join(users),
            "audit-policy-file": json.dumps(AUDIT_POLICY),
        }
        for flag, text in files.items():
            (self._directory / flag).write_text(text)
        return [f"--{flag}={self._directory / flag}" for flag in files]

    def start(self):
        """Start, always at the same address, unless already running. Returns when ready."""
        if self.child and self.child.running:
            return
        plugins = [f"--enable-admission-plugins={name}" for name in self.admission_plugins]
        log = self._directory / "kube-apiserver.log"
        self.child = Child(self._command + plugins, log=log, env=self._env)
        with contextlib.closing(self.client()) as api:
            self.child.wait_until(lambda: _is_ready(api), "the API server to be ready", timeout=600)

    def stop(self):
        if self.child:
            self.child.kill()

    def restart(self):
        self.stop()
        self.start()

    def client(self, token=None):
        return Api(self.url, self.ca_file, token or self.tokens["harness"])

    def requests(self):
        """What everyone but the harness has asked since `forget_requests`."""
        with self._audit_log.open("rb") as log:
            log.seek(self._audit_start)
            events = [json.loads(line) for line in finished_lines(log)]
        # A watch is logged when it starts and again when it ends.
        return list({event["auditID"]: _request(event) for event in events}.values())

    def writes(self):
        """A question about one's own rights is sent as a create, but stores nothing."""
        sent = (each for each in self.requests() if each.verb not in ("get", "list", "watch"))
        return [each for each in sent if each.resource != "selfsubjectaccessreviews"]

    def forget_requests(self):
        written = self._audit_log.read_bytes() if self._audit_log.exists() else b""
        self._audit_start = written.rfind(b"\n") + 1


def _as_pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _write_certificate(path):
    """The server would make a chain of two RSA certificates, which slows every handshake."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kube-apiserver")])
    hosts = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, hashes.SHA256())
    )
    path.parent.mkdir()
    path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    path.with_suffix(".key").write_bytes(_as_pem(key))


def _is_ready(api):
    try:
        return api.request("GET", "/readyz") == "ok"
    except (ApiError, urllib3.exceptions.HTTPError):
        return False


def _request(event):
    target = event.get("objectRef", {})

    def joined(*fields):
        return "/".join(target[field] for field in fields if target.get(field))

    return Request(
        user=event["user"].get("username", ""),
        verb=event["verb"],
        resource=joined("resource", "subresource"),
        key=joined("namespace", "name"),
        status=event.get("responseStatus", {}).get("code", 0),
        uri=event["requestURI"],
    )
