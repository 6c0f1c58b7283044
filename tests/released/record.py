"""Record a release's fixtures: python -m tests.released.record CHECKOUT

CHECKOUT is a checkout of the release, installed in its own `.venv`. The folder is named by its
commit, since two releases may have one version number.
"""

import json
import re
import sys
from pathlib import Path

import yaml

from tests.live.scheduling import ours
from tests.released import mid_move, questions
from tests.support.builders import flatten, pod
from tests.support.commands import run
from tests.support.control_plane import ControlPlane
from tests.usage.scenes import node_metrics, pod_metrics

HERE = Path(__file__).parent
POLICY = f"--policy-config-file={questions.INPUTS / 'policy.yaml'}"
NODE_MILLIS = {"old": 1400, "free": 500, "hot": 3400, "small": 500}
POD_MILLIS = {"heavy": 2500, "busy-0": 800}


def output(*command, **options):
    result = run(command, **options)
    assert result.stdout, result.stderr
    return result.stdout


def as_lines(value, depth):
    """JSON with a line for each entry down to `depth`: short, and still fit for a diff."""
    if not (depth and value and isinstance(value, dict | list)):
        return json.dumps(value)
    if isinstance(value, list):
        return "[\n" + ",\n".join(as_lines(each, 0) for each in value) + "]"
    entries = (f"{json.dumps(key)}: {as_lines(each, depth - 1)}" for key, each in value.items())
    return "{\n" + ",\n".join(entries) + "}"


def copy_package(manual, folder):
    for name, text in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", manual.read_text(), re.M | re.S):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def stored_backoffs(cluster, restow):
    """What the release stores after the replacement of `rested-0` has crashed."""
    cluster.stage(questions.scene())
    cluster.kubelet.behave("crashing", labels={"app": "rested"})
    run([restow, "run", POLICY, f"--kubeconfig={cluster.kubeconfig}", "--secure-port=0"])
    stored = cluster.api.get("ConfigMap", "restow-backoff", "kube-system")
    return stored | {"metadata": {key: stored["metadata"][key] for key in ("name", "namespace")}}


def save_snapshots(cluster, restow, backoffs, folder):
    waiting = [pod("urgent", cpu="1", priority=10, nodeSelector={"pool": "small"}), ours("priced")]
    cluster.reset(scheduler=False)
    cluster.stage(questions.scene(), waiting, backoffs)
    live = json.loads(output(restow, "snapshot", f"--kubeconfig={cluster.kubeconfig}"))
    taken = {"timestamp": live["items"][0]["takenAt"]}
    live["items"] += [node_metrics(name, millis) | taken for name, millis in NODE_MILLIS.items()]
    for each in flatten(questions.scene()):
        if each["kind"] == "Pod":
            name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
            live["items"].append(
                pod_metrics(name, POD_MILLIS.get(name, 100), namespace=namespace) | taken
            )
    for form in ("json", "yaml"):
        saved = output(restow, "snapshot", "--snapshot=-", "-o", form, stdin=json.dumps(live))
        (folder / f"snapshot.{form}").write_text(saved)


def copy_settings(schema, folder):
    """The release keeps its own copy of the policy, since the input grows with later settings."""
    text = (questions.INPUTS / "policy-settings.yaml").read_text()
    known = json.loads(schema.read_text())["definitions"]["Settings"]["properties"]
    missing = known.keys() - yaml.safe_load(text)["restow"].keys()
    assert not missing, f"add {', '.join(sorted(missing))} to inputs/policy-settings.yaml"
    (folder / "settings.yaml").write_text(text)


def main(checkout):
    restow, python = checkout / ".venv/bin/restow", checkout / ".venv/bin/python"
    folder = HERE / output("git", "-C", checkout, "rev-parse", "--short=7", "HEAD").strip()
    copy_package(checkout / "docs/reference/python.md", folder / "package")
    copy_settings(checkout / "docs/policy.schema.json", folder)
    recorded = {"surface": json.loads(output(python, "-P", HERE / "surface.py"))}
    with ControlPlane() as cluster:
        backoffs = recorded["backoffs"] = stored_backoffs(cluster, restow)
        save_snapshots(cluster, restow, backoffs, folder)
        cluster.reset()
        recorded["run"] = questions.ask_run(cluster, restow, backoffs)
        cluster.reset()
        recorded["schedule"] = questions.ask_schedule(cluster, restow, folder)
        cluster.reset()
        killed = mid_move.kill_in_mid_move(cluster, restow)
        (folder / "killed.json").write_text(as_lines(killed, 2) + "\n")
    recorded["answers"] = {}
    for name, template in questions.COMMANDS.items():
        words = template.format(killed_at=killed["killedAt"])
        command = [restow, *words.split(), "-o", "json"]
        result = run(command, cwd=folder, env=questions.with_plugins(folder))
        assert result.stdout, result.stderr
        printed = questions.answer(result.stdout)
        recorded["answers"][name] = {"words": words, "status": result.returncode, **printed}
    for name, value in recorded.items():
        depth = 2 if name in ("run", "schedule") else 3
        (folder / f"{name}.json").write_text(as_lines(value, depth) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
