"""As much of the image as can be tested with no container engine.

The Dockerfile's steps run with its paths moved under a scratch directory. Then the chart's command
line runs as UID 1000, in a mount namespace of its own where every file system is read-only.
"""

import os
import re
import shlex
import shutil
import sys

import pytest

from tests.deploy.helm import ROOT, container, one, render
from tests.process.launch import CYCLE_END, holder, on_loopback, stage_workloads
from tests.process.probes import fetch
from tests.support.access import UPSTREAM_RULES, write_kubeconfig
from tests.support.commands import run
from tests.support.processes import Child, free_port, scratch_directory

IMAGE_PATHS = re.compile(r"(?<![^\s=])/(?=(opt|bin|usr/local|vc-descheduler|policy-dir)\b)")
READ_ONLY = """
findmnt --noheadings --list --options rw --output TARGET | while read -r target; do
    mount -o remount,bind,ro "$target"
done
exec "$@"
"""
CONFINED = [
    *("unshare", "--mount", "--propagation=private", "sh", "-c", READ_ONLY, "sh"),
    *("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups", "--no-new-privs"),
    "env",  # setpriv itself still has root's right to start any file
]


def succeeds(*command):
    return bool(shutil.which(command[0])) and run(command).returncode == 0


def python_for_uid_1000():
    if not succeeds(*CONFINED, "true"):
        pytest.skip("needs root, to change the user and to make a mount namespace")
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        if succeeds(*CONFINED, python, "-c", "import ssl, tomllib"):
            return python
    pytest.skip("UID 1000 can run no Python 3.11 or later here")


def in_image(root, text):
    return IMAGE_PATHS.sub(f"{root}/", text)


@pytest.fixture(scope="module")
def image():
    python, root = python_for_uid_1000(), scratch_directory()
    root.chmod(0o755)
    for directory in ("bin", "build", "policy-dir", "usr/local/lib"):
        (root / directory).mkdir(parents=True)
    # That Python may come without pip, so this one stands in for it.
    shell = f"""python() {{
        if [ "$2" = pip ]; then {sys.executable} "$@"; else {python} "$@"; fi
    }}; umask 022; """
    settings = {k: v for k, v in os.environ.items() if re.search("^(PIP|SSL)_|(?i:_proxy)$", k)}
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "COPY" and not rest.startswith("--from"):
            sources = [ROOT / name for name in rest.split()[:-1]]
            assert succeeds("cp", "-R", *sources, root / "build")
        elif instruction == "RUN":
            step = ["sh", "-c", shell + in_image(root, rest)]
            result = run(step, cwd=root / "build", env=settings, timeout=600)
            assert result.returncode == 0, result.stdout + result.stderr
    return root


def test_the_confinement_leaves_nothing_writable(image):
    writable = "find /tmp /var/tmp /dev/shm -maxdepth 0 -writable"
    assert run([*CONFINED, "sh", "-c", f"id -u; {writable}"], cwd=image).stdout == "1000\n"


def test_the_command_lines_of_the_chart_and_of_volcano_run_confined(cluster, image):
    pods = stage_workloads(cluster, 1)
    objects = render(kind="Deployment", leaderElection={"enabled": True})
    policy = one(objects, "ConfigMap")["data"]["policy.yaml"]
    (image / "policy-dir" / "policy.yaml").write_text(policy)
    volcanos_lease = UPSTREAM_RULES[-1] | {"resourceNames": ["vc-descheduler"]}
    cluster.kubeconfig_allowing([*UPSTREAM_RULES, volcanos_lease])
    [account] = cluster.api.list("ServiceAccount", "kube-system")
    authority = shutil.copy(cluster.apiserver.ca_file, image / "ca.crt")
    token = cluster.token_of(account["metadata"]["name"])
    kubeconfig = write_kubeconfig(image / "kubeconfig", cluster.apiserver.url, authority, token)
    for readable in (kubeconfig, authority):
        readable.chmod(0o644)

    deployed, port = container(one(objects, "Deployment")), free_port()
    flags = [in_image(image, word) for word in deployed["args"]] + on_loopback(kubeconfig, port)
    with Child([*CONFINED, in_image(image, deployed["command"][0]), *flags], cwd=image) as child:
        child.wait_for_output(CYCLE_END)
        assert fetch(port, deployed["livenessProbe"]["httpGet"]["path"]) == (200, "ok")
        assert child.terminate() == 0
    assert cluster.evicted() == pods

    cluster.stage({"kind": "Namespace", "metadata": {"name": "volcano-system"}})
    line = shlex.join([f"{image}/vc-descheduler", *flags])
    with Child([*CONFINED, "sh", "-c", f"exec {line}"], cwd=image) as child:
        child.wait_for_output(CYCLE_END)
        assert holder(cluster, "vc-descheduler", "volcano-system")
