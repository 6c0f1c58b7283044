"""Whatever a release accepted, printed or served still holds. Additions are allowed."""

import json
import re
from pathlib import Path

import pytest

from tests.released import questions, surface
from tests.support.commands import run_restow, script

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))
# Only their types are held: sentences for people, and how a plan is paced.
FREE = {"reason", "detail", "message", "assumptions", "changes", "warnings", "wave", "cycle"}
# The old plans left `urgent` Pending, although the scheduler would preempt `low` to run it.
CORRECTED = re.compile(
    r"\.pending\[0\] is gone: \{'pod': 'shop/urgent'"
    r"|\.pending\[1\]\.(pod: 'shop/urgent'|workload: None|already: True)"
    r"|\.summary\.pending: (1 became 0|2 became 1)"
    r"|\.read\[0\]\.(listed\[7\]: 'low'|requested\.small: 1000 became 2000)"
    # These follow from the defaults that CHANGELOG.md names: startFirst, and no outage for balance.
    r"|\.evictions\[2\]\.startFirstDeclined: None became"
    r"|\.held\[1\]\.cause: 'NoRoom' became 'Outage'"
)
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def lost(old, new, path="", *, free=False):
    """What `new` lacks of `old`, or has changed. Lists may grow, and change their order."""
    if type(old) is not type(new):
        return [f"{path}: {old!r} became {new!r}"]
    if isinstance(old, dict):
        return [
            loss
            for key, value in old.items()
            for loss in (
                lost(value, new[key], f"{path}.{key}", free=free or key in FREE)
                if key in new
                else [f"{path}.{key} is gone"]
            )
        ]
    if isinstance(old, list):
        return [
            loss
            for at, item in enumerate(old)
            for loss in min(
                (lost(item, other, f"{path}[{at}]", free=free) for other in new),
                key=len,
                default=[] if free else [f"{path}[{at}] is gone: {item!r}"],
            )
        ]
    if path.endswith(".required") and new < old:
        return []  # a flag or parameter that has become optional breaks no caller
    return [] if free or old == new else [f"{path}: {old!r} became {new!r}"]


CHANGES = {
    "a new field and entry": ({"held": [{"pod": "b"}, {"pod": "a", "wave": 1, "new": 1}]}, []),
    "another wave": ({"held": [{"pod": "a", "wave": 2}]}, []),
    "another type": ({"held": [{"pod": "a", "wave": "1"}]}, [".held[0].wave: 1 became '1'"]),
    "another value": ({"held": [{"pod": "b", "wave": 1}]}, [".held[0].pod: 'a' became 'b'"]),
    "a lost field": ({"held": [{"wave": 1}]}, [".held[0].pod is gone"]),
    "a lost entry": ({"held": []}, [".held[0] is gone: {'pod': 'a', 'wave': 1}"]),
}


@pytest.mark.parametrize(("new", "losses"), CHANGES.values(), ids=list(CHANGES))
def test_only_additions_pass_the_comparison(new, losses):
    assert lost({"held": [{"pod": "a", "wave": 1}]}, new) == losses


@each_release
def test_flags_and_plugin_signatures_stay(release):
    assert lost(recorded(release, "surface"), surface.describe()) == []


@pytest.mark.parametrize(
    ("release", "name"),
    [(release, name) for release in RELEASES for name in recorded(release, "answers")],
    ids=lambda each: getattr(each, "name", each),
)
def test_old_files_and_plugins_give_the_old_answers(release, name, cli, monkeypatch):
    old = recorded(release, "answers")[name]
    words, status = [*old.pop("words").split(), "-o", "json"], old.pop("status")
    monkeypatch.chdir(release)
    if status or " with " in name:
        # In a process of its own, since a plugin that is loaded stays known.
        printed = run_restow(*words, status=status, env=questions.with_plugins(release)).stdout
    else:
        printed = cli.run(words)
    losses = lost(old, questions.answer(printed))
    assert [each for each in losses if not ("plan" in words and CORRECTED.match(each))] == []


@pytest.mark.parametrize(
    "policy",
    [path for release in RELEASES for path in release.glob("settings.yaml")],
    ids=lambda path: path.parent.name,
)
def test_no_setting_of_a_release_has_become_unknown(policy, cli):
    assert json.loads(cli.run(["validate", str(policy), "-o", "json"]))["problems"] == []


@each_release
def test_run_obeys_a_stored_backoff_and_serves_the_old_metrics(release, cluster):
    today = questions.ask_run(cluster, script(), recorded(release, "backoffs"))
    assert lost(recorded(release, "run"), today) == []


@each_release
def test_schedule_serves_an_old_plugin_and_the_old_metrics(release, cluster):
    today = questions.ask_schedule(cluster, script(), release)
    assert lost(recorded(release, "schedule"), today) == []
