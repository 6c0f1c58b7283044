"""The flags that `run` and `schedule` share: connection, serving, logging and leader election."""

import functools
import ipaddress
import re
from typing import Any

import click

from restow._base import log
from restow._base.clock import format_duration
from restow._base.errors import RestowError
from restow._cli.goflags import DURATION, comma_separated
from restow._cli.options import Decorator, Handler, with_options
from restow._process.settings import Connection, Election, KeyPair, ProcessSettings, Serving, Tls
from restow._process.signals import exit_on_signals

Flags = dict[str, Any]

_OLD_TLS = ("VersionTLS10", "VersionTLS11")
_LOG_FORMATS = click.Choice(["text", "json"])
_NO_HTTP2 = "the server speaks HTTP/1.1 only"
_NO_BUFFER = "every log line is written at once"


def process_options(*, port: int, election: Election) -> Decorator:
    """Add the shared flags, set up the log, and hand the command `settings: ProcessSettings`.

    `port` and `election` are the command's defaults.
    """
    options = [*_CONNECTION, *_serving_options(port), *_election_options(election), *_LOGGING]

    def decorate(command: Handler) -> Handler:
        @functools.wraps(command)
        def with_settings(**flags: Any) -> None:
            logging = _logging(flags)
            settings = ProcessSettings(_connection(flags), _serving(flags), _election(flags))
            log.configure(logging)
            for flag, why in click.get_current_context().meta.get(__name__, {}).items():
                log.warning("Ignoring a flag", flag=flag, reason=why)
            try:
                with exit_on_signals():
                    command(settings=settings, **flags)
            except RestowError as error:
                if not logging.as_json:
                    raise
                log.error("Exiting", err=error)
                raise click.exceptions.Exit(1) from None

        return with_options(with_settings, options)

    return decorate


def ignored_option(name: str, why: str, **attributes: Any) -> Decorator:
    """A flag that is accepted so that existing manifests run. Giving it puts a line in the log."""

    def note(ctx: click.Context, _: click.Parameter, value: object) -> None:
        if value:
            ctx.meta.setdefault(__name__, {})[name] = why

    meaning = f"Ignored, with a line in the log, since {why}."
    return click.option(
        name, help=meaning, hidden=True, expose_value=False, callback=note, **attributes
    )


def _option(name: str, meaning: str, *aliases: str, **attributes: Any) -> Decorator:
    return click.option(name, *aliases, help=meaning, show_default=True, **attributes)


def _redundant_flag(name: str) -> Decorator:
    meaning = "Accepted, since this is always so."
    return click.option(name, help=meaning, is_flag=True, hidden=True, expose_value=False)


def _refused_option(name: str) -> Decorator:
    def refuse(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
        if value is not None and not ctx.resilient_parsing:
            raise click.UsageError(f"this command acts on a live cluster; {name} is for `plan`")

    return click.option(name, hidden=True, expose_value=False, callback=refuse)


_CONNECTION = [
    _option(
        "--kubeconfig",
        "Without this or --context, the pod's own credentials are used.",
        "--client-connection-kubeconfig",
        metavar="FILE",
    ),
    _option("--context", "The kubeconfig's context to act on.", metavar="NAME"),
    _option("--client-connection-qps", "Limit the requests a second. 0 is no limit.", default=0.0),
    _option(
        "--client-connection-burst",
        "Allow this many requests above that rate. 0 means 10.",
        default=0,
    ),
    _refused_option("--snapshot"),
    _refused_option("--now"),
]


def _connection(flags: Flags) -> Connection:
    # To client-go a negative rate means no limit.
    return Connection(
        kubeconfig=flags.pop("kubeconfig") or None,
        context=flags.pop("context") or None,
        qps=max(0.0, flags.pop("client_connection_qps")),
        burst=max(0, flags.pop("client_connection_burst")),
    )


def _serving_options(port: int) -> list[Decorator]:
    versions = click.Choice(["", *_OLD_TLS, "VersionTLS12", "VersionTLS13"])
    return [
        _option(
            "--bind-address",
            "Serve HTTPS here. 0.0.0.0 and :: both mean every interface.",
            default="0.0.0.0",
            metavar="IP",
        ),
        _option(
            "--secure-port",
            "Serve /healthz and /metrics on this port. 0 turns that off.",
            default=port,
            type=click.IntRange(0, 65535),
            metavar="PORT",
        ),
        _option("--disable-metrics", "Serve /healthz only.", is_flag=True),
        _option("--permit-port-sharing", "Bind with SO_REUSEPORT.", is_flag=True),
        _option(
            "--tls-cert-file",
            "Serve this certificate, not a self-signed one. It is read again when it changes.",
            metavar="FILE",
        ),
        _option("--tls-private-key-file", "The key of --tls-cert-file.", metavar="FILE"),
        _option(
            "--tls-sni-cert-key",
            "Serve this certificate for some server names. Repeatable.",
            multiple=True,
            metavar="CERT,KEY[:NAMES]",
        ),
        _option(
            "--tls-min-version",
            "VersionTLS12 or VersionTLS13. Older values mean 1.2.",
            type=versions,
            metavar="V",
        ),
        _option(
            "--tls-cipher-suites",
            "Offer these for TLS 1.2, by their IANA names.",
            multiple=True,
            metavar="LIST",
        ),
        _option(
            "--tls-curve-preferences",
            "Offer the first of the curves 23, 24, 25 and 29 that is listed.",
            multiple=True,
            metavar="LIST",
        ),
        _redundant_flag("--permit-address-sharing"),
        _redundant_flag("--disable-http2-serving"),
        ignored_option("--cert-dir", "the self-signed certificate is held in memory"),
        ignored_option("--enable-http2", _NO_HTTP2, is_flag=True),
        ignored_option("--http2-max-streams-per-connection", _NO_HTTP2, type=int),
    ]


def _serving(flags: Flags) -> Serving | None:
    address = flags.pop("bind_address") or "0.0.0.0"
    try:
        ipaddress.ip_address(address)
    except ValueError:
        raise _bad("--bind-address", f'"{address}" is not an IP address') from None
    shares, metrics = flags.pop("permit_port_sharing"), not flags.pop("disable_metrics")
    port = flags.pop("secure_port")
    serving = Serving(address, port, _tls(flags), share_port=shares, metrics=metrics)
    return serving if serving.port else None


def _tls(flags: Flags) -> Tls:
    certificate, key = flags.pop("tls_cert_file"), flags.pop("tls_private_key_file")
    if bool(certificate) != bool(key):
        raise click.UsageError("--tls-cert-file and --tls-private-key-file go together")
    curves = comma_separated(flags.pop("tls_curve_preferences"))
    if not all(curve.isdecimal() for curve in curves):
        raise _bad("--tls-curve-preferences", "write numbers, such as 23,29")
    version = flags.pop("tls_min_version")
    if version in _OLD_TLS:
        ignored = click.get_current_context().meta.setdefault(__name__, {})
        ignored["--tls-min-version"] = "TLS 1.2 is the oldest"
    return Tls(
        key_pair=KeyPair(certificate, key) if certificate else None,
        named_key_pairs=tuple(map(_named_key_pair, flags.pop("tls_sni_cert_key"))),
        only_tls13=version == "VersionTLS13",
        cipher_suites=tuple(comma_separated(flags.pop("tls_cipher_suites"))),
        curve_ids=tuple(map(int, curves)),
    )


def _named_key_pair(text: str) -> KeyPair:
    paths, _, names = text.partition(":")
    files = comma_separated([paths])
    if len(files) != 2:
        raise _bad("--tls-sni-cert-key", f'write "{text}" like a.crt,a.key or a.crt,a.key:*.a.com')
    return KeyPair(files[0], files[1], tuple(comma_separated([names])))


def _election_options(default: Election) -> list[Decorator]:
    def duration(name: str, meaning: str, seconds: float) -> Decorator:
        text = format_duration(seconds)
        return _option(f"--leader-elect-{name}", meaning, type=DURATION, default=text)

    def resource(name: str, value: str) -> Decorator:
        return _option(f"--leader-elect-resource-{name}", f"The Lease's {name}.", default=value)

    return [
        _option("--leader-elect", "Work only while holding a Lease.", is_flag=True),
        duration(
            "lease-duration",
            "A standby waits this long for a silent leader.",
            default.lease_duration,
        ),
        duration(
            "renew-deadline",
            "A leader goes on this long without a renewal.",
            default.renew_deadline,
        ),
        duration("retry-period", "The time between attempts.", default.retry_period),
        resource("name", default.name),
        resource("namespace", default.namespace),
        _option(
            "--leader-elect-resource-lock",
            "endpointsleases and configmapsleases also take just the Lease.",
            default="leases",
            hidden=True,
        ),
    ]


def _election(flags: Flags) -> Election | None:
    lock = flags.pop("leader_elect_resource_lock")
    election = Election(
        namespace=flags.pop("leader_elect_resource_namespace"),
        name=flags.pop("leader_elect_resource_name"),
        lease_duration=flags.pop("leader_elect_lease_duration"),
        renew_deadline=flags.pop("leader_elect_renew_deadline"),
        retry_period=flags.pop("leader_elect_retry_period"),
    )
    if not flags.pop("leader_elect"):
        return None
    # Volcano also takes the two locks that hold a Lease beside an older kind of object.
    if lock not in ("leases", "endpointsleases", "configmapsleases"):
        raise _bad("--leader-elect-resource-lock", f'"{lock}" is not a kind of lock; write leases')
    if not election.name or not election.namespace:
        raise click.UsageError("--leader-elect needs the Lease's name and namespace")
    return election


_LOGGING = [
    _option(
        "--v",
        "1 logs evictions, landings and totals; 3 adds waits, and 4 every held pod.",
        "-v",
        default=1,
        metavar="N",
    ),
    _option(
        "--vmodule",
        "Set the verbosity by source file, as in announcer=4.",
        default="",
        metavar="PATTERN=N,...",
    ),
    _option(
        "--logging-format", "Log as klog's text, or as JSON.", type=_LOG_FORMATS, default="text"
    ),
    _option("--log-text-split-stream", "Send info lines to standard output.", is_flag=True),
    _option("--log-json-split-stream", "Send info lines to standard output.", is_flag=True),
    ignored_option("--log-flush-frequency", _NO_BUFFER, type=DURATION),
    ignored_option("--log-text-info-buffer-size", _NO_BUFFER),
    ignored_option("--log-json-info-buffer-size", _NO_BUFFER),
]


def _logging(flags: Flags) -> log.LogSettings:
    file_levels = []
    for item in comma_separated([flags.pop("vmodule")]):
        if not (match := re.fullmatch(r"([^=]+)=([0-9]{1,9})", item)):
            raise _bad("--vmodule", f'write "{item}" like lease=4')
        file_levels.append((match[1], int(match[2])))
    split = {name: flags.pop(f"log_{name}_split_stream") for name in ("text", "json")}
    name = flags.pop("logging_format")
    return log.LogSettings(flags.pop("v"), name == "json", tuple(file_levels), split[name])


def _bad(flag: str, message: str) -> click.BadParameter:
    return click.BadParameter(message, param_hint=flag)
