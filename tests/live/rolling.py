"""A small pool to roll with `restow drain --then`, where the test decides how the command ends."""

import contextlib
from pathlib import Path

from tests.support.availability import Availability
from tests.support.builders import node
from tests.support.commands import start_restow
from tests.support.workloads import deployment

# The test plays the cloud: the command notes its node, and ends as the test then tells it to.
COMMAND = """
cd "$(dirname "$0")"
printf '%s\\n' "$$" "$RESTOW_NODE" "$RESTOW_ZONE" "$RESTOW_PROVIDER_ID" > call.part
mv call.part call
until [ -e status ]; do sleep 0.05; done
status=$(cat status); rm status; echo "ends with $status"; exit "$status"
"""


def machine(name, zone="a", provider_id="", **fields):
    made = node(name, zone=zone, labels={"pool": "old"}, **fields)
    made["spec"]["providerID"] = provider_id or f"cloud://{name}"
    made["status"]["nodeInfo"] = {"bootID": "first"}
    return made


class Pool:
    """Two nodes, each with a Deployment's only replica. Either has room for both."""

    def __init__(self, cluster, folder):
        self.cluster, self._folder, self.calls = cluster, folder, []
        self.connection = f"--kubeconfig={cluster.kubeconfig}"
        (folder / "command.sh").write_text(COMMAND)

    def start(self, *flags):
        then = f"--then=exec sh {self._folder / 'command.sh'}"
        return start_restow("drain", "pool=old", then, "--probation=0", self.connection, *flags)

    def fail_first_command(self):
        """Empty n1 with no hurry, so that a later run's short timeout meets no pod's move."""
        with self.start() as child:
            assert self.await_command(child) == "n1"
            self.end_command(7)
            assert child.wait() == 1
        return child.output()

    def await_command(self, child):
        child.wait_until((call := self._folder / "call").exists, "the command")
        pid, *told = call.read_text().splitlines()
        call.unlink()
        self.pid = int(pid)
        self.calls.append(told)
        return told[0]

    def end_command(self, status=0):
        (self._folder / "status.part").write_text(str(status))
        (self._folder / "status.part").rename(self._folder / "status")

    def replace(self, child, **new):
        name = self.await_command(child)
        if self.cluster.api.get("Node", name):
            self.cluster.api.delete("Node", name)
        self.cluster.stage(machine(f"new-{name}", **new))
        self.end_command()

    def reboot(self, name):
        self.cluster.api.patch_status("Node", name, {"nodeInfo": {"bootID": "second"}})

    def finish(self, *names):
        """Run the drain again, and see that it replaces just these nodes."""
        self.calls.clear()
        with self.start() as child:
            for _ in names:
                self.replace(child)
            assert child.wait() == 0, child.output()
        assert [call[0] for call in self.calls] == list(names)

    def command_has_ended(self):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return ") Z " in Path(f"/proc/{self.pid}/stat").read_text()
        return True


def watched_pool(cluster, tmp_path):
    cluster.kubelet.termination_seconds = 0.1
    cluster.stage([[machine(name), deployment(f"on-{name}", name)] for name in ("n1", "n2")])
    with Availability(cluster) as seen:
        yield Pool(cluster, tmp_path)
    assert not seen.went_down
