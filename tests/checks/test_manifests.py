"""Reading manifests, and Markdown for a pull request."""

import pickle
import re

import pytest

from restow._manifests.reading import read_manifests
from restow._reports import markdown
from tests.checks.refused import EDITS, SOUND
from tests.checks.scenes import nodes
from tests.support.builders import pod
from tests.support.workloads import deployment

CLUSTER = [nodes(), deployment("web", "n1 n2")]
SECRET = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:\n  key: %s\n"


@pytest.fixture
def check(cli, tmp_path):
    def run(text, flags="", objects=CLUSTER, **expected):
        (tmp_path / "change.yaml").write_text(text)
        return cli.run(f"check --apply {tmp_path}/change.yaml {flags}", objects, **expected)

    return run


@pytest.mark.parametrize(("old", "new", "line", "words"), EDITS)
def test_what_the_server_would_refuse_is_named_by_file_and_line(check, old, new, line, words):
    [error] = check(SOUND.replace(old, new), status=1).splitlines()
    assert f"change.yaml:{line}: " in error
    assert words in error


def test_a_selector_can_not_change(check):
    error = check(SOUND.replace("{app: web}", "{app: web, tier: '1'}"), status=1)
    assert "change.yaml:8: spec.selector: can't be changed" in error


def test_other_kinds_are_counted_and_a_secret_is_dropped(check, tmp_path):
    custom = "---\n# Source: x\napiVersion: serving.knative.dev/v1\nkind: Service\n---\n"
    text = check(SOUND + SECRET % "hunter2" + custom)
    assert "2 objects on its model, and passed over 1 Secret and 1 Service" in text
    assert b"hunter2" not in pickle.dumps(read_manifests([tmp_path / "change.yaml"]))
    error = check(SOUND + SECRET % "*hunter2", status=1)
    assert error.endswith("change.yaml:42: a Secret is not valid YAML\n")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing\n---\n", "holds no manifest"),
        ("replicaCount: 2\n", "render a chart"),
        ("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", "kubectl kustomize"),
        (SOUND.replace("replicas: 2", "replicas: {{ .Values.n }}"), "template"),
    ],
)
def test_what_is_not_rendered_is_no_harmless_change(check, text, words):
    assert words in check(text, status=1)


def test_a_folder_is_read_at_any_depth(cli, tmp_path):
    (folder := tmp_path / "out" / "templates").mkdir(parents=True)
    for name, document in zip(("web.yaml", "pdb.yml"), SOUND.split("---"), strict=True):
        (folder / name).write_bytes(document.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "NOTES.txt").write_text("Thank you.")
    report = cli.json(f"check --apply {tmp_path}/out", CLUSTER)
    assert report["applied"] == ["shop/PodDisruptionBudget/web", "shop/Deployment/web"]


HOSTILE = "@admins #1 <img src=x> [a](http://b) www.c.io **d** `e`` :smile: $f$ a|b &lt; \x1b\n# g"


def test_in_markdown_only_plain_words_stand_outside_code():
    outside = re.sub(r"(`+)(?!`).+?(?<!`)\1(?!`)", "", markdown.prose(HOSTILE))
    assert outside.split() == [")", ":", ";", "g"]
    assert markdown.prose("0/3 nodes: 3 node(s) had 25%.") == "0/3 nodes: 3 node(s) had 25%."


def test_markdown_fits_a_comment(cli):
    many = [pod(f"{'big-' * 30}{at}", cpu="9", nodeSelector={"a": "b"}) for at in range(150)]
    text = cli.run("check -n shop -o markdown", [[*nodes(1)], many])
    assert text.startswith("### Restow found 150 errors.")
    assert "more are left out" in text
    assert len(text) < 65_536
