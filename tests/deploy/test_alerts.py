"""Each alert's condition, in a real Prometheus, on series that do and don't meet it."""

import time

import pytest
import urllib3
import yaml

from tests.deploy.helm import CHART
from tests.support.prometheus import Prometheus

NOW = int(time.time())
CYCLES, LANDINGS = "restow_cycles_total", "restow_landings_total"
BRAKES, STARTED = "restow_brakes_total", "process_start_time_seconds"
RELEASED = "restow_oldest_release_timestamp_seconds"
DUE = "restow_next_cycle_due_timestamp_seconds"
# A series is its name, perhaps with a result, and its values 50 minutes ago and now.
CASES = {
    "a broken policy": ({"restow_policy_valid": (1, 0), "restow_leader": (1, 1)}, "PolicyBroken"),
    "only failed cycles": (
        {f"{CYCLES} failed": (0, 9), f"{CYCLES} completed": (5, 5)},
        "CyclesFailing",
    ),
    "some failed cycles": ({f"{CYCLES} failed": (0, 9), f"{CYCLES} completed": (5, 6)}, None),
    "a cycle that never ends": ({DUE: (NOW - 60,) * 2}, "NoCycleEnds"),
    "a weekly timetable": ({DUE: (NOW + 500_000,) * 2}, None),
    "a process that has gone": ({DUE: (NOW + 500_000,)}, "NoCycleEnds"),
    "only standbys": ({"restow_leader": (1, 0)}, "NoLeader"),
    "a brake": ({BRAKES: (0, 1), STARTED: (0, 0)}, "Braked"),
    "a brake before the first scrape": ({BRAKES: (1, 1), STARTED: (NOW - 3010,) * 2}, "Braked"),
    "a brake long ago": ({BRAKES: (1, 1), STARTED: (0, 0)}, None),
    "many misses": (
        {f"{LANDINGS} missed": (0, 20), f"{LANDINGS} predicted": (0, 80)},
        "LandingsMissed",
    ),
    "many elsewhere": ({f"{LANDINGS} missed": (0, 5), f"{LANDINGS} elsewhere": (0, 95)}, None),
    "a refusal in a rare cycle": ({"restow_evictions_total error": (0, 1)}, "EvictionsFailing"),
    "a pod released long ago": ({RELEASED: (NOW - 3000,) * 2}, "PodStaysReleased"),
    "a pod released just now": ({RELEASED: (NOW - 3000, NOW - 60)}, None),
    "no released pod": ({RELEASED: (0, 0)}, None),
    "evictions that work": ({"restow_evictions_total success": (0, 9)}, None),
}


@pytest.fixture(scope="module")
def met():
    """The alerts whose conditions each case meets. A case is a job of its own."""
    series = []
    for job, (values, _) in CASES.items():
        for key, samples in values.items():
            name, _, result = key.partition(" ")
            labels = {"job": job} | ({"result": result} if result else {})
            series.append((name, labels, list(zip((NOW - 3000, NOW), samples, strict=False))))
    [group] = yaml.safe_load((CHART / "files" / "alerts.yaml").read_text())["groups"]
    found = {job: [] for job in CASES}
    with Prometheus() as prometheus:
        prometheus.write(series)
        for rule in group["rules"]:
            fields = {"query": rule["expr"], "time": NOW}
            url = f"{prometheus.url}/api/v1/query"
            for each in urllib3.request("GET", url, fields=fields).json()["data"]["result"]:
                found[each["metric"]["job"]].append(rule["alert"].removeprefix("Restow"))
    return found


@pytest.mark.parametrize("case", CASES)
def test_only_the_right_alert_is_met(case, met):
    _, alert = CASES[case]
    assert met[case] == ([alert] if alert else [])
