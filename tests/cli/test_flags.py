import json
import os

import pytest

from restow._base import log
from restow._cli import run as run_command
from restow._cli.main import descheduler
from restow._process import process
from restow._process.settings import Connection, Election, KeyPair, Serving, Tls
from tests.support.commands import run_restow, start_restow

EMPTY_POLICY = "apiVersion: descheduler/v1alpha2\nkind: DeschedulerPolicy\n"


@pytest.fixture
def policy(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text(EMPTY_POLICY)
    return path


@pytest.fixture
def start(policy, monkeypatch):
    """Run `descheduler` up to where it would connect: its status and the settings it would use."""

    def with_flags(flags):
        seen = []
        monkeypatch.setattr(process, "run_process", lambda settings, *_: seen.append(settings))
        words = flags.split() if isinstance(flags, str) else flags
        return descheduler([f"--policy-config-file={policy}", *words]), *seen

    yield with_flags
    log.configure(log.LogSettings())


def parsed(flags):
    words = ["--policy-config-file=p", *flags.split()]
    return run_command.run.make_context("descheduler", words).params


SPELLINGS = {
    "-v=3": {"v": 3},
    "-v 3": {"v": 3},
    "-v3": {"v": 3},
    "--v 3 --v=4": {"v": 4},
    "--dry-run": {"dry_run": True},
    "--dry_run=True": {"dry_run": True},
    "-dry-run=1": {"dry_run": True},
    "--dry-run --dry-run=false": {"dry_run": False},
    "--dry-run=f --dry-run": {"dry_run": True},
    "--descheduling_interval 1h30m": {"interval": 5400},
    "--kubeconfig a_b --client-connection-kubeconfig=c_d=e": {"kubeconfig": "c_d=e"},
    "--context --dry_run": {"context": "--dry_run", "dry_run": False},
    "--context= --dry-run": {"context": "", "dry_run": True},
    "--feature-gates AllAlpha=true,AllBeta=0 --feature-gates=AllAlpha=false --dry-run": {
        "dry_run": True
    },
}


@pytest.mark.parametrize(("flags", "expected"), SPELLINGS.items(), ids=list(SPELLINGS))
def test_flags_are_read_as_go_reads_them(flags, expected):
    assert parsed(flags).items() >= expected.items()


def test_the_defaults_are_upstreams(start):
    _, settings = start("--leader-elect --descheduling-interval=5m")
    assert settings.serving == Serving("0.0.0.0", 10258)
    assert settings.election == Election("kube-system", "descheduler", 137, 107, 26)


def test_called_as_volcanos_it_takes_volcanos_lease():
    election = run_command.default_election("/vc-descheduler")
    assert (election.namespace, election.name) == ("volcano-system", "vc-descheduler")


HONOURED = """
    --bind-address=127.0.0.1 --client-connection-burst=20 --client-connection-kubeconfig=k
    --client-connection-qps=2.5 --descheduling-interval=5m --disable-http2-serving=true
    --disable-metrics --dry-run=false --feature-gates=EvictionsInBackground=true --leader-elect=true
    --leader-elect-lease-duration=15s --leader-elect-renew-deadline=10s
    --leader-elect-resource-lock=leases --leader-elect-resource-name=n
    --leader-elect-resource-namespace=ns --leader-elect-retry-period=2s --log-json-split-stream=0
    --log-text-split-stream=0 --logging-format=json --permit-address-sharing --permit-port-sharing
    --secure-port=1 --tls-cert-file=c --tls-cipher-suites=A,B --tls-curve-preferences=23,29
    --tls-min-version=VersionTLS13 --tls-private-key-file=k --tls-sni-cert-key=c,k:*.a,a -v=3
    --vmodule=lease=4
"""
IGNORED = """
    --cert-dir=/tmp --enable-http2=true --http2-max-streams-per-connection=9
    --log-flush-frequency=5s --log-json-info-buffer-size=1Ki --log-text-info-buffer-size=1K
    --otel-collector-endpoint=c:4317 --otel-fallback-no-op-on-error=true --otel-sample-rate=0.5
    --otel-service-name=d --otel-trace-namespace=n --otel-transport-ca-cert=c
    --descheduling-interval-cron-expression=not-even-parsed
"""


def test_every_flag_of_both_is_taken_and_the_ignored_say_so_once(start, capsys):
    status, settings = start(HONOURED + IGNORED + IGNORED)
    assert status == 0
    assert settings.connection == Connection("k", None, 2.5, 20)
    assert settings.election == Election("ns", "n", 15, 10, 2)
    tls = Tls(KeyPair("c", "k"), (KeyPair("c", "k", ("*.a", "a")),), True, ("A", "B"), (23, 29))
    assert settings.serving == Serving("127.0.0.1", 1, tls, share_port=True, metrics=False)
    lines = map(json.loads, capsys.readouterr().err.splitlines())
    said = [line["flag"] for line in lines if line["msg"] == "Ignoring a flag"]
    assert sorted(said) == sorted(flag.partition("=")[0] for flag in IGNORED.split())


def test_a_dry_run_takes_no_lease_and_port_zero_serves_nothing(start):
    _, settings = start("--dry-run --leader-elect --descheduling-interval=1m --secure-port=0")
    assert (settings.election, settings.serving) == (None, None)


WRONG = {
    "--dry-run=yes": (2, "neither true nor false"),
    "--dry-run false": (2, "unexpected extra argument"),
    "--dry-rum": (2, "--dry-run"),
    "--kubeconfig": (2, "requires an argument"),
    "--descheduling-interval=5": (2, "write 5s or 5m"),
    "--descheduling-interval=-5m": (2, "negative"),
    "--feature-gates=Evictions=true": (2, "EvictionsInBackground"),
    "--feature-gates=AllAlpha": (2, "AllAlpha=true"),
    "--bind-address=localhost": (2, "not an IP address"),
    "--tls-cert-file=c": (2, "go together"),
    "--tls-sni-cert-key=c": (2, "a.crt,a.key"),
    "--vmodule=lease": (2, "lease=4"),
    "--leader-elect --leader-elect-resource-lock=files": (2, "write leases"),
    "--snapshot=cluster.json": (2, "live cluster"),
    "--now=2026-12-01T12:00:00Z": (2, "live cluster"),
    "--leader-elect": (1, "needs --descheduling-interval"),
    "--descheduling-interval-cron-expression=often": (1, "not five"),
    "--policy-config-file=missing.yaml": (1, "missing.yaml"),
}


@pytest.mark.parametrize(("flags", "expected"), WRONG.items(), ids=list(WRONG))
def test_wrong_flags_stop_it_before_it_connects(start, capsys, flags, expected):
    status, words = expected
    assert start(flags) == (status,)
    assert words in capsys.readouterr().err


def test_a_policy_with_no_header_is_not_woken(start, policy, capsys):
    policy.write_text("profiles: [{name: a, plugins: {balance: {enabled: [RemoveDuplicates]}}}]")
    assert start("") == (1,)
    assert "convert" in capsys.readouterr().err


def test_in_json_the_last_words_are_json_too(start, capsys):
    assert start("--logging-format=json --policy-config-file=missing.yaml") == (1,)
    assert "missing.yaml" in json.loads(capsys.readouterr().err)["err"]


def test_it_wont_act_on_a_current_context_by_accident(policy):
    flags = ["--policy-config-file", policy, "--bind-address=127.0.0.1", "--secure-port=0"]
    assert "--kubeconfig" in run_restow("run", *flags, status=1).stderr


def test_sigterm_during_start_up_is_a_clean_stop(tmp_path):
    os.mkfifo(pipe := tmp_path / "policy.yaml")
    flags = [f"--policy-config-file={pipe}", f"--kubeconfig={tmp_path}/none", "--secure-port=0"]
    # The pipe opens once the process is reading it, and holds it there.
    with start_restow("run", *flags) as child, pipe.open("w"):
        assert child.terminate() == 0


def test_the_version_line_is_upstreams():
    assert run_restow("version", name="descheduler").stdout.startswith("Descheduler version")
