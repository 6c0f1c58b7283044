"""The image, built by `scripts/image` and run as the chart runs it. It needs root and buildah.

With no registry to pull from, mmdebstrap makes a Debian base with the same Python. Set
RESTOW_TEST_BASE to an image, such as python:3.11-slim, to pull that one instead.
"""

import json
import os
import shutil
from pathlib import Path

import pytest

import restow
from tests.deploy.helm import ROOT, container, pod_template
from tests.live.test_install import install, refused
from tests.process.launch import CYCLE_END, on_loopback, stage_workloads
from tests.support.access import write_kubeconfig
from tests.support.api import node_of
from tests.support.commands import run
from tests.support.processes import Child, free_port, scratch_directory
from tests.support.waiting import eventually

PACKAGES = "ca-certificates,libstdc++6,python3-pip,python3-venv,python-is-python3,tzdata"
CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


class Buildah:
    """Keeps its images in a scratch directory, and needs no daemon, network or kernel module."""

    def __init__(self):
        self.folder = scratch_directory()
        config = self.folder / "storage.conf"
        roots = f'graphroot = "{self.folder}/images"\nrunroot = "{self.folder}/run"'
        config.write_text(f'[storage]\ndriver = "vfs"\n{roots}\n')
        self.env = {"CONTAINERS_STORAGE_CONF": str(config), "BUILDAH_ISOLATION": "chroot"}

    def call(self, *command, **env):
        result = run(command, env=self.env | env, timeout=1800)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    def stand_in_base(self):
        tree = self.folder / "base.tar"
        self.call("mmdebstrap", "--variant=essential", f"--include={PACKAGES}", "bookworm", tree)
        base = self.call("buildah", "from", "scratch")
        self.call("buildah", "add", base, tree, "/")
        # The build trusts what this machine trusts, for the sake of a package mirror.
        self.call("buildah", "copy", base, CERTIFICATES, CERTIFICATES)
        self.call("buildah", "config", f"--env=PIP_CERT={CERTIFICATES}", base)
        self.call("buildah", "commit", "--rm", base, "stand-in")
        return "localhost/stand-in"


@pytest.fixture(scope="module")
def buildah():
    if os.geteuid() or not (shutil.which("buildah") and shutil.which("mmdebstrap")):
        pytest.fail("this test needs root, buildah and mmdebstrap")
    made, base = Buildah(), os.environ.get("RESTOW_TEST_BASE")
    flags = [f"--build-arg=BASE={base or made.stand_in_base()}", *["--pull-never"] * (not base)]
    made.call(ROOT / "scripts" / "image", *flags, ENGINE="buildah")
    return made


def test_the_image_has_its_labels_and_user(buildah):
    found = buildah.call("buildah", "inspect", "--type=image", f"restow:v{restow.__version__}")
    config = json.loads(found)["OCIv1"]["config"]
    assert config["User"] == "1000"
    assert config["Labels"]["org.opencontainers.image.version"] == restow.__version__
    revision = buildah.call("git", "-C", ROOT, "rev-parse", "HEAD")
    assert config["Labels"]["org.opencontainers.image.revision"] == revision


def test_the_charts_command_moves_a_pod_under_the_charts_role(cluster, buildah):
    pods = stage_workloads(cluster, 1)
    install(cluster)
    [workload] = cluster.api.list("CronJob", "ops")
    spec, installed = pod_template(workload)["spec"], container(workload)

    policy, credentials = (scratch_directory() for _ in range(2))
    files = cluster.api.get("ConfigMap", spec["volumes"][0]["configMap"]["name"], "ops")["data"]
    for name, text in files.items():
        (policy / name).write_text(text)
    authority = shutil.copy(cluster.apiserver.ca_file, credentials / "ca.crt")
    token = cluster.token_of(spec["serviceAccountName"], "ops")
    kubeconfig = write_kubeconfig(credentials / "config", cluster.apiserver.url, authority, token)
    buildah.call("chmod", "-R", "a+rX", policy, credentials)

    working = buildah.call("buildah", "from", "--pull-never", installed["image"])
    mounts = {policy: installed["volumeMounts"][0]["mountPath"], credentials: credentials}
    inside = ["buildah", "run", *(f"--volume={it}:{at}:ro" for it, at in mounts.items()), working]
    assert buildah.call(*inside, "id", "-u") == str(installed["securityContext"]["runAsUser"])
    words = [*installed["command"], *installed["args"], *on_loopback(kubeconfig, free_port())]
    with Child([*inside, *words], env=buildah.env) as child:
        child.wait_for_output(CYCLE_END)
        assert child.wait() == 0

    assert cluster.evicted() == pods
    eventually(lambda: "old" not in map(node_of, cluster.pods("shop")), "the pod to move")
    assert refused(cluster) == []
