"""A small cluster, the ways to write it down, and a way to compare what was read."""

import json

import msgspec
import yaml

from restow._cluster.kinds import KINDS
from restow._snapshots.reading import read_snapshots
from tests.support import builders as b


def sample(replicas=3):
    objects = [
        b.node("n1", zone="a", taints=["gpu=yes:NoSchedule"]),
        b.node("n2", zone="b"),
        b.workload("web", ["n1", "n2", "n1"] * (replicas // 3), affinity=b.apart_from("db")),
        b.workload("db", "n2", kind="StatefulSet", volumes=b.mounting("data")),
        b.local_volume("data", "n2"),
        b.budget("web", allowed=1),
    ]
    # Through JSON, so that no two objects share a part and YAML gets no anchors by accident.
    return json.loads(json.dumps(list(b.flatten(objects))))


def as_list(objects):
    return {"apiVersion": "v1", "items": objects, "kind": "List", "metadata": {}}


def to_yaml(data, **options):
    return yaml.dump(data, Dumper=yaml.CSafeDumper, **options)


def to_documents(objects, **options):
    return yaml.dump_all(objects, Dumper=yaml.CSafeDumper, **options)


def read(folder, *contents):
    paths = [folder / f"dump{index or ''}" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        # Writing over a file makes ext4 wait for the disk, and some tests write thousands.
        path.unlink(missing_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_snapshots(paths)


def contents(state):
    """Every record, in a form that compares by value."""
    found = {("Pod", pod.key): msgspec.structs.astuple(pod) for pod in state.pods()}
    for kind in KINDS:
        found |= {(kind, each.namespace, each.name): each for each in state.all(kind, object)}
    return found
