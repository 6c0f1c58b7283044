"""The HTML report, in a real browser."""

import os
import re

import pytest

from restow._reports.page import plan_page
from tests.reports.browser import Browser, find_chromium
from tests.reports.clusters import HOSTILE, LEVELLING, stretched_plan
from tests.support.builders import node, workload

NODES = ".node header .name"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = find_chromium()
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    started = Browser(program, tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. By the test's end it must have raised no error and fetched nothing."""
    path = tmp_path / "report.html"

    def open_page(text, **how):
        path.write_text(text, encoding="ascii")
        browser.open(path, **how)
        return browser

    yield open_page
    assert browser.errors() == []
    assert browser.requests() == [path.as_uri()]


def test_the_page_shows_the_whole_plan(cli, show):
    plan, page = cli.json("demo"), show(cli.run("demo -o html"))
    assert page.texts("#moves td.name") == [each["pod"] for each in plan["evictions"]]
    assert sorted(page.texts("#held td.name")) == [each["pod"] for each in plan["held"]]
    assert [title[:6] for title in page.texts("#moves h3")] == ["Wave 1", "Wave 2"]
    assert [title[:5] for title in page.texts("#zones h3")] == ["eu-1a", "eu-1b", "eu-1c"]
    assert len(page.texts(NODES)) == 6


def test_bars_are_drawn_to_scale_against_the_thresholds(cli, show):
    objects = [node("n1"), node("n2"), workload("web", "n1 n1 n1", cpu="1")]
    page = show(cli.run("plan -o html", objects, LEVELLING))
    spans = page.evaluate("""{
        const track = document.querySelector(".track"), whole = track.getBoundingClientRect();
        const percent = (x) => Math.round(100 * (x - whole.left) / whole.width);
        [...track.children].map((bar) => {
            const { left, right } = bar.getBoundingClientRect();
            return [bar.className, percent(left), percent(right)];
        })}""")
    assert spans == [["band", 20, 50], ["before", 0, 75], ["after", 0, 50]]
    # Being over the target shows without colour.
    assert "▲75% → 50%" in page.texts(".meter")[0]


def test_the_filter_narrows_nodes_and_lists_together(cli, show):
    page = show(cli.run("demo -o html"))
    page.fill("#filter", "noroom")
    assert [name[:9] for name in page.texts("td.name")] == ["ml/ranker"]
    assert page.texts(NODES) == ["node-a2"]
    page.fill("#filter", "disk=nvme")
    assert page.texts(NODES) == ["node-b2"]
    assert {name[:10] for name in page.texts("#held td.name")} == {"shop/cache"}
    page.fill("#filter", "no such thing")
    assert page.texts("#nodes h2 small") == ["0 of 6 nodes"]
    page.fill("#filter", " ")
    page.click("#moves td button")
    assert page.texts(NODES) == ["node-a2"]


def test_labels_and_taints_come_on_request(cli, show):
    page = show(cli.run("demo -o html"))
    assert page.texts(".node li") == []
    page.click("#details")
    assert {"taint repair:NoSchedule", "disk=nvme"} <= set(page.texts(".node li"))


def test_hostile_text_stays_text(show):
    page = show(plan_page(stretched_plan(3, 2, 2, text=HOSTILE)))
    page.click("#details")
    page.fill("#filter", "<img")
    assert page.evaluate("[window.hit, document.images.length]") == [None, 0]
    assert page.texts("#moves td.name") == [f"shop/web-{at}{HOSTILE}" for at in range(2)]
    assert f"rack=r00{HOSTILE}" in page.texts(".node li")


def test_a_simulation_shows_what_is_displaced_and_its_question_as_text(cli, show):
    objects = [node(HOSTILE), node("n2", cpu="1"), workload("web", [HOSTILE] * 2, cpu="1")]
    page = show(cli.run(["simulate", "--remove", HOSTILE, "-o", "html"], objects))
    assert page.texts("h1") == ["1 pod would be placed and 1 pod would be left Pending."]
    assert page.texts("header p")[0].startswith("What if we remove </script><img")
    assert "Insufficient cpu" in page.texts("#displaced tbody tr")[0]
    assert page.texts(".tag") == ["removed"]


def test_five_thousand_nodes_are_all_drawn_and_any_can_be_found(show):
    page = show(plan_page(stretched_plan(5000, 10_000, 3000)))
    lines = "[...document.querySelectorAll('figure:first-of-type .after')]"
    steps = f"{lines}.map(each => each.getAttribute('d'))"
    assert sum(path.count("h1") for path in page.evaluate(steps)) == 5000
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    rows = len(page.texts("#moves td.name"))
    page.click("#moves .card .more")
    assert len(page.texts("#moves td.name")) == rows + 200
    page.fill("#filter", "node-4321")
    assert page.texts(NODES) == ["node-4321"]
    assert "shop/web-9321" in page.texts("#moves td.name")


def luminance(colour):
    shares = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in shares]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible_by_brightness_alone(cli, show, scheme):
    page = show(cli.run("demo -o html"), scheme=scheme, width=400)

    def brightness(selector, part):
        style = f"getComputedStyle(document.querySelector('{selector}'))"
        return luminance(page.evaluate(f"{style}.{part}")) + 0.05

    def contrast(one, other):
        return max(one / other, other / one)

    card, track = (brightness(each, "backgroundColor") for each in (".card", ".track"))
    assert (card < 0.1) == (scheme == "dark")
    for text in ("td", ".node .quiet", ".meter .over", "td button"):
        assert contrast(brightness(text, "color"), card) >= 4.5
    for bar in (".track .before", ".track .after"):
        assert contrast(brightness(bar, "backgroundColor"), track) >= 3
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
