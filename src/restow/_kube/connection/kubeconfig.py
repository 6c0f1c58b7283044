"""Find the cluster and the user as kubectl does: in merged kubeconfigs, or in the pod's own mount.

A command that writes never takes a laptop's current context by accident: it needs a pod's
credentials, or a kubeconfig or context that was named on its command line.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec

from restow._base.errors import RestowError

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_KEYS: Final = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

_T = TypeVar("_T")
_Entries = dict[str, tuple[Path, dict[str, Any]]]


class Extension(msgspec.Struct):
    name: str
    extension: Any = None


class Cluster(msgspec.Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(msgspec.Struct):
    name: str
    value: str = ""


class Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(msgspec.Struct):
    name: str
    config: dict[str, str] = {}


class User(msgspec.Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(msgspec.Struct):
    cluster: str = ""
    user: str = ""


class _NamedEntry(msgspec.Struct):
    name: str
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}
    context: dict[str, Any] = {}


class _File(msgspec.Struct, rename="kebab"):
    clusters: list[_NamedEntry] = []
    users: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []
    current_context: str = ""


@dataclass(frozen=True, slots=True, repr=False)
class Target:
    """One cluster and one user. `origin` says where they came from, for messages."""

    origin: str
    cluster: Cluster
    user: User
    own_namespace: str | None = None


def find_target(kubeconfig: str | None, context: str | None, *, writing: bool) -> Target:
    if kubeconfig:
        return _from_files([Path(kubeconfig).expanduser()], context)
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    if not context and (writing or not listed) and (own := _from_pod()):
        return own
    if writing and not context and os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise RestowError(
            f"this pod has no token in {SERVICE_ACCOUNT_DIRECTORY}; set its "
            "automountServiceAccountToken to true, or name the cluster with --kubeconfig FILE"
        )
    if writing and not context:
        raise RestowError(
            "this command writes to a cluster and is not running in one; "
            "name the cluster with --kubeconfig FILE or --context NAME"
        )
    candidates = listed or [Path("~/.kube/config").expanduser()]
    if not (found := [path for path in candidates if os.access(path, os.F_OK)]):
        places = " or ".join(map(str, candidates))
        raise RestowError(f"no kubeconfig at {places}; name one with --kubeconfig FILE")
    return _from_files(found, context)


def read_file(path: str | Path, what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise RestowError(f"{path}: cannot read the {what}: {error.strerror}") from None


def _from_pod() -> Target | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    port = os.environ.get("KUBERNETES_SERVICE_PORT")
    token = SERVICE_ACCOUNT_DIRECTORY / "token"
    if not (host and port and os.access(token, os.F_OK)):
        return None
    namespace = SERVICE_ACCOUNT_DIRECTORY / "namespace"
    cluster = Cluster(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        certificate_authority=str(SERVICE_ACCOUNT_DIRECTORY / "ca.crt"),
    )
    own = read_file(namespace, "namespace").decode().strip() if namespace.exists() else None
    return Target("the pod's service account", cluster, User(token_file=str(token)), own)


def _from_files(paths: list[Path], context_name: str | None) -> Target:
    """Merge kubeconfigs. A context, a cluster or a user comes from the first file that has it."""
    merged: dict[str, _Entries] = {"context": {}, "cluster": {}, "user": {}}
    for path in paths:
        file = _parse(path)
        context_name = context_name or file.current_context
        for section, entries in merged.items():
            for entry in getattr(file, section + "s"):
                entries.setdefault(entry.name, (path, getattr(entry, section)))
    origin = os.pathsep.join(map(str, paths))
    if not context_name:
        raise RestowError(f"{origin}: no current-context is set; name one with --context NAME")

    def pick(section: str, name: str, into: type[_T]) -> _T:
        if name not in merged[section]:
            known = ", ".join(sorted(merged[section])) or "none"
            raise RestowError(f'{origin}: there is no {section} "{name}"; it has {known}')
        path, fields = merged[section][name]
        return _convert(
            _with_absolute_paths(fields, path.parent), into, f'{path}: {section} "{name}"'
        )

    context = pick("context", context_name, _Context)
    cluster = pick("cluster", context.cluster, Cluster)
    return Target(origin, cluster, pick("user", context.user, User) if context.user else User())


def _parse(path: Path) -> _File:
    import yaml  # A pod has no kubeconfig, and need not pay for this.

    try:
        document = yaml.safe_load(read_file(path, "kubeconfig"))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The library's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise RestowError(f"{place}: the kubeconfig is not valid YAML") from None
    return _convert(_without_nulls(document or {}), _File, f"{path}: not a kubeconfig")


def _without_nulls(value: Any, depth: int = 8) -> Any:
    """Drop the nulls that kubectl writes for unset keys. `depth` stops a recursive YAML alias."""
    if depth and isinstance(value, dict):
        return {k: _without_nulls(v, depth - 1) for k, v in value.items() if v is not None}
    if depth and isinstance(value, list):
        return [_without_nulls(item, depth - 1) for item in value]
    return value


def _with_absolute_paths(fields: dict[str, Any], directory: Path) -> dict[str, Any]:
    """Make an entry's paths absolute, starting from the directory of its kubeconfig."""
    fields = dict(fields)
    for key in _PATH_KEYS:
        if isinstance(fields.get(key), str) and fields[key]:
            fields[key] = str((directory / fields[key]).absolute())
    plugin = fields.get("exec")
    if isinstance(plugin, dict) and os.sep in (command := str(plugin.get("command", ""))):
        fields["exec"] = plugin | {"command": str((directory / command).absolute())}
    return fields


def _convert(value: Any, into: type[_T], place: str) -> _T:
    try:
        return msgspec.convert(value, into)
    except msgspec.ValidationError as error:
        raise RestowError(f"{place}: {error}") from None
