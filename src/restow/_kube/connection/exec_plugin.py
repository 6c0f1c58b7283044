"""Run a kubeconfig's credential plugin, by the protocol of client.authentication.k8s.io."""

import base64
import os
import subprocess
from datetime import datetime
from typing import Any, Final

import msgspec

from restow._base.errors import RestowError
from restow._kube.connection.kubeconfig import Cluster, Exec
from restow._kube.connection.tls import read_authority

_GROUP: Final = "client.authentication.k8s.io"
# Long enough for a person to log in through a browser.
_TIMEOUT_SECONDS: Final = 300


class Issued(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _Credential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


def run_plugin(plugin: Exec, cluster: Cluster) -> Issued:
    name = f'the credential plugin "{plugin.command}"'
    if plugin.api_version not in (f"{_GROUP}/v1", f"{_GROUP}/v1beta1"):
        raise RestowError(f'{name} has apiVersion "{plugin.api_version}"; use {_GROUP}/v1')
    try:
        credential = msgspec.json.decode(_output(plugin, cluster, name), type=_Credential)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RestowError(f"{name} did not print an ExecCredential: {error}") from None
    if credential.api_version != plugin.api_version:
        raise RestowError(f"{name} printed {credential.api_version}, not {plugin.api_version}")
    issued = credential.status
    if not issued.token and not (issued.client_certificate_data and issued.client_key_data):
        raise RestowError(f"{name} gave neither a token nor a certificate with its key")
    return issued


def _output(plugin: Exec, cluster: Cluster, name: str) -> bytes:
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise RestowError(f"{name} needs a terminal, and standard input is not one")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        extensions = {entry.name: entry.extension for entry in cluster.extensions}
        about = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(read_authority(cluster)).decode(),
            "proxy-url": cluster.proxy_url,
            "config": extensions.get(f"{_GROUP}/exec"),
        }
        spec["cluster"] = {key: value for key, value in about.items() if value}
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    variables = {variable.name: variable.value for variable in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(info).decode()
    try:
        # Standard error stays the user's: plugins print their log-in prompts there.
        done = subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | variables,
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_TIMEOUT_SECONDS,
        )
    except OSError as error:
        hint = f". {' '.join(plugin.install_hint.split())}" if plugin.install_hint else ""
        raise RestowError(f"cannot run {name}: {error.strerror}{hint}") from None
    except subprocess.TimeoutExpired:
        raise RestowError(f"{name} gave no answer in {_TIMEOUT_SECONDS}s") from None
    if done.returncode:
        raise RestowError(f"{name} failed with exit status {done.returncode}")
    return done.stdout
