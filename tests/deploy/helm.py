"""Real Helm, on this repository's chart."""

import functools
import json
from pathlib import Path

import yaml

from tests.support.commands import run
from tests.support.programs import program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "chart"
WORKLOADS = ("Job", "CronJob", "Deployment")


class HelmError(Exception):
    pass


def helm(*arguments, values=None):
    given = ["--values", "-"] if values else []
    result = run([program("helm"), *arguments, *given], stdin=json.dumps(values))
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result.stdout


@functools.cache
def _template(release, namespace, values):
    return helm("template", release, CHART, "--namespace", namespace, values=json.loads(values))


def render(release="descheduler", namespace="kube-system", **values):
    text = _template(release, namespace, json.dumps(values))
    return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]


def one(objects, kind, name="descheduler"):
    [found] = [it for it in objects if (it["kind"], it["metadata"]["name"]) == (kind, name)]
    return found


def pod_template(workload):
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]


def container(workload):
    [found] = pod_template(workload)["spec"]["containers"]
    return found
