"""The HTML report, in a real browser."""

import json
import os
import re

import pytest

from restow._reports.plan_report import plan_page
from tests.reports.browser import Browser, find_chromium
from tests.reports.clusters import HOSTILE, LEVELLING, consolidating_plan, stretched_plan
from tests.support.builders import node, pod, workload
from tests.support.plans import policy_document
from tests.support.waiting import eventually

NODES = ".node header .name"
REPAIR = ["repair:NoSchedule"]
TAINTS = policy_document({"RemovePodsViolatingNodeTaints": {}})
CLOUD_NAMES = (
    "ip-10-123-145-167.ap-southeast-2.compute.internal",
    "gke-prod-europe-west4-general-purpose-9f3c1a7e-x7k2",
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = find_chromium()
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    started = Browser(program, tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def on_demo(cli, tmp_path):
    """Simulates on the demo's cluster, under its policy if `settings` adds to that."""
    cli.run(f"demo --save {tmp_path}")

    def simulate(flags, settings=None):
        policy = tmp_path / "more.yaml"
        policy.write_text(f"{(tmp_path / 'policy.yaml').read_text()}restow: {{{settings}}}")
        flags += f" --policy-config-file {policy}" if settings else ""
        return cli.run(f"simulate --snapshot {tmp_path}/cluster.json {flags}")

    return simulate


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
    assert set(browser.requests()) == {path.as_uri()}


def test_the_page_shows_the_whole_plan(cli, show):
    plan, page = cli.json("demo"), show(cli.run("demo -o html"))
    assert sorted(page.texts("#moves td.pod")) == sorted(e["pod"] for e in plan["evictions"])
    assert sorted(page.texts("#held td.pod")) == [each["pod"] for each in plan["held"]]
    groups = [each.removesuffix("Deployment") for each in page.texts("#moves .group")]
    assert groups[:2] == ["pay / fraud", "pay / ledger"]
    assert groups[2:] == ["shop / cart", "shop / images", "shop / search", "shop / web"]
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
    assert [name[:9] for name in page.texts("td.pod")] == ["ml/ranker"]
    assert page.texts(NODES) == ["node-a2"]
    page.fill("#filter", "disk=nvme")
    assert page.texts(NODES) == ["node-b2"]
    assert {name[:10] for name in page.texts("#held td.pod")} == {"shop/cache"}
    page.fill("#filter", "no such thing")
    assert page.texts("#nodes h2 small") == ["0 of 6 nodes"]
    page.fill("#filter", " ")
    page.click("#moves td.place button")
    assert page.texts(NODES) == ["node-a1"]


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
    spelt = HOSTILE.replace("\x1b", "\\x1b").replace("\x07\u202e", "\\x07\\u202e")
    assert page.texts("#moves td.pod") == [f"shop/web-{at}{spelt}" for at in range(2)]
    assert f"rack=r00{spelt}" in page.texts(".node li")
    assert not set(page.evaluate("document.body.innerText")) & set("\x1b\x07\u202e")


def test_a_simulation_shows_what_is_displaced_and_its_question_as_text(cli, show):
    objects = [node(HOSTILE), node("n2", cpu="1"), workload("web", [HOSTILE] * 2, cpu="1")]
    page = show(cli.run(["simulate", "--remove", HOSTILE, "-o", "html"], objects))
    assert page.texts("h1 span") == [
        "1 pod would be placed and 1 pod would be left Pending. Room is short: add 1 node like n2."
    ]
    assert page.texts("header .quiet")[0].startswith("What if we remove </script><img")
    assert "Insufficient cpu" in page.texts("#left-pending td.text")[0]
    assert page.texts(".node .tag") == ["removed"]


def test_five_thousand_nodes_are_all_drawn_and_any_can_be_found(show):
    page = show(plan_page(stretched_plan(5000, 10_000, 3000)))
    lines = "[...document.querySelectorAll('figure:first-of-type .after')]"
    steps = f"{lines}.map(each => each.getAttribute('d'))"
    assert sum(path.count("h1") for path in page.evaluate(steps)) == 5000
    assert page.evaluate("document.querySelectorAll('*').length") < 2000
    rows = len(page.texts("#moves td.pod"))
    page.click("#moves .card .more")
    assert len(page.texts("#moves td.pod")) == rows + 200
    page.fill("#filter", "node-4321")
    assert page.texts(NODES) == ["node-4321"]
    assert "shop/web-9321" in page.texts("#moves td.pod")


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


def figures(page):
    return dict(zip(page.texts("#figures dt"), page.texts("#figures dd"), strict=True))


def test_bad_news_comes_first_and_nodes_last(on_demo, show):
    page = show(on_demo("--lose-zone eu-1b -o html", "allowPending: true"))
    order = page.evaluate("[...document.querySelectorAll('section')].map(each => each.id)")
    assert (order[:2], order[-1]) == (["outages", "left-pending"], "nodes")
    assert order.index("moves") < order.index("held")
    assert page.texts("#outages tbody tr")[0].split("\n") == [
        "ml/ranker",
        "1 → 0 → 0",
        "stays down",
    ]


def test_the_page_leads_with_the_nodes_freed_and_marks_the_moves(show):
    page = show(plan_page(consolidating_plan()))
    assert page.texts("#contents button")[:3] == ["Freed", "Kept", "Outages"]
    assert page.texts("#freed > p") == ["2 of m6i.xlarge; 1 of 4 cpu, 16Gi"]
    assert page.texts("#kept td") == ["n3", "shop/db-0", "its volume is local"]
    assert page.texts("#moves .tag") == ["outage", "starts first", "on request"]
    assert page.texts(".node .tag") == ["emptied"] * 3
    assert (figures(page)["freed"], figures(page)["saved a month"]) == ("3", "at least 280")
    page.fill("#filter", "freed-nothing")
    assert page.texts("h1") == ["Nothing matches “freed-nothing”."]
    page.fill("#filter", "n2")
    assert "saved a month" not in figures(page)
    page.fill("#filter", "emptied")
    assert "at least 280 saved a month" in page.texts("h1")[0]
    page.fill("#filter", "n1")
    assert (figures(page)["freed"], figures(page)["saved a month"]) == ("1", "140")


def test_a_node_shows_its_kind_and_every_resource_in_use(cli, show):
    kind = "node.kubernetes.io/instance-type"
    gpu = {kind: "g5.xlarge", "eks.amazonaws.com/capacityType": "ON_DEMAND"}
    objects = [
        node("a", labels=gpu, resources={"nvidia.com/gpu": "4", "example.com/unused": "1"}),
        node("b", cpu="2500m", labels={kind: "e2-medium", "cloud.google.com/gke-spot": "true"}),
        workload("train", "a", requests={"nvidia.com/gpu": "3"}),
    ]
    page = show(cli.run("plan -o html", objects, TAINTS))
    kinds = ["g5.xlarge · on-demand · 4 cpu, 16Gi", "e2-medium · spot · 2.5 cpu, 16Gi"]
    assert page.texts(".about p") == kinds
    meters = [each.split() for each in page.texts(".meter")]
    assert [title for title, _ in meters] == ["cpu", "memory", "nvidia.com/gpu", "cpu", "memory"]
    assert meters[2][1] == "75%"


def test_every_pending_pod_is_listed_with_the_schedulers_reason(on_demo, show):
    pending = json.loads(on_demo("--lose-zone eu-1b -o json", "allowPending: true"))["pending"]
    page = show(on_demo("--lose-zone eu-1b -o html", "allowPending: true"))
    listed = zip(*(page.texts(f"#left-pending td.{k}") for k in ("pod", "text")), strict=True)
    assert list(listed) == [(each["pod"], each["reason"]) for each in pending]
    assert figures(page)["left Pending"] == str(len(pending))
    # The policy leaves pods Pending too, and no displacement tells of those.
    assert "node-a2" in page.texts("#left-pending td.place")


def test_a_change_is_not_blamed_for_a_pod_that_already_waited(cli, show):
    objects = [node("n1"), node("n2"), workload("logs", "n1", kind="DaemonSet"), pod("p", cpu="9")]
    page = show(cli.run("simulate --drain n1 -o html", objects))
    assert page.texts("h1") == ["No pod would be displaced.\n1 pod was already Pending."]
    assert page.texts("#was-already-pending td.pod") == ["shop/p"]
    assert figures(page) == {}


def test_a_drain_that_never_ends_is_called_blocked(on_demo, show):
    page = show(on_demo("--drain node-a2 -o html"))
    assert page.texts("h1")[0].startswith("Blocked: the drain of node-a2")
    assert page.texts(".node .tag") == ["blocked"]
    assert [name[:10] for name in page.texts("#blocked td.pod")] == ["pay/ledger"]
    assert "drained" not in page.texts("body")[0].lower()


def test_evictions_are_told_from_pods(on_demo, show):
    moves = json.loads(on_demo("--drain node-b1 -o json", "landingCheck: false"))["evictions"]
    pods = [each["pod"] for each in moves]
    assert len(set(pods)) < len(pods)
    page = show(on_demo("--drain node-b1 -o html", "landingCheck: false"))
    assert page.texts("#moves h2 small") == [f"{len(pods)} evictions of {len(set(pods))} pods"]


def test_a_whole_name_means_just_that_name(cli, show):
    one, ten, spare = (f"gke-prod-worker-{number}" for number in (1, 10, 2))
    objects = [
        *(node(name, taints=REPAIR) for name in (one, ten)),
        node(spare),
        workload("web", [one, spare], namespace="prod"),
        workload("web-api", [ten, spare], namespace="preprod"),
        workload("calm", [spare], namespace="gke"),
    ]
    page = show(cli.run("plan -o html", objects, TAINTS))
    page.click(NODES)
    assert (page.texts(NODES), page.texts("td.pod")) == ([one], ["prod/web-0"])
    both = ["preprod/web-api-0", "prod/web-0"]
    for typed, kept in {"prod": both[1:], "WEB": both[1:], "gke": [], "rod/we": both}.items():
        page.fill("#filter", typed)
        assert page.texts("td.pod") == kept, typed


def test_a_workload_or_a_namespace_shows_only_its_own(cli, show):
    objects = [
        node("old", taints=REPAIR),
        node("spare"),
        workload("db", "spare"),
        workload("db-proxy", "old spare"),
        workload("shop", "old spare", namespace="ads"),
    ]
    page = show(cli.run("plan -o html", objects, TAINTS))
    page.fill("#filter", "shop/db")
    assert page.texts("td.pod") == []
    page.fill("#filter", " ")
    page.click("#moves tbody tr:nth-child(3) button")
    assert page.texts("td.pod") == ["shop/db-proxy-0"]


def test_a_name_keeps_the_rows_that_concern_its_pods(cli, show):
    page = show(cli.run("demo consolidate -o html"))
    page.fill("#filter", "shop/db")
    assert page.texts("#kept td.pod") == ["shop/db-0"]
    waiting = cli.json("demo make-room")["placed"][0]
    page = show(cli.run("demo make-room -o html"))
    page.fill("#filter", waiting["pod"])
    sources = page.texts('#moves td[data-title="From"]')
    assert set(sources) == {waiting["node"]}


def test_a_filter_finds_the_outages_of_every_loss(on_demo, show):
    report = json.loads(on_demo("--lose-each zone -o json"))
    assert not any(it["outage"] and "search" in it["workload"] for it in report["workloads"])
    page = show(on_demo("--lose-each zone -o html"))
    page.fill("#filter", "shop/search")
    assert figures(page)["outage"] == "1"
    assert page.texts('#outages td[data-title="Without"]') == ["eu-1b"]


def test_a_check_shows_each_finding_with_its_fix(cli, show):
    findings, page = cli.json("demo check")["findings"], show(cli.run("demo check -o html"))
    errors = [each for each in findings if each["severity"] == "error"]
    expected = [text for it in errors for text in (it["message"], f"Fix: {it['fix']}")]
    assert page.texts("#errors td.text p") == expected
    page.fill("#filter", "pay")
    assert page.texts("h1") == ["Filtered by “pay”: 1 warning, 2 nodes."]


def test_each_word_may_hold_for_the_pod_or_for_its_node(cli, show):
    moves = cli.json("demo")["evictions"]
    leaving = [m["pod"] for m in moves if m["pod"].startswith("shop/") and "node-a" in m["node"]]
    page = show(cli.run("demo -o html"))
    page.fill("#filter", "shop eu-1a")
    assert sorted(page.texts("#moves td.pod")) == sorted(leaving)
    assert len(leaving) == 4


def test_the_filter_lives_in_the_address_and_the_headline_follows_it(show):
    page = show(plan_page(stretched_plan(6, 12, 6)))
    whole = page.texts("h1")
    page.fill("#filter", "node-0001")
    page.reload()
    assert page.evaluate("location.hash") == "#filter=node-0001"
    assert page.texts("h1") == ["Filtered by “node-0001”: 4 evictions, 1 held, 1 node."]
    assert (figures(page)["evictions"], page.texts("#warnings td.text")) == ("4", ["something"])
    page.click("#contents button")
    page.click("#moves .group button")
    assert page.texts("h1")[0].startswith("Filtered by “shop”: 12 evictions")
    page.evaluate("history.back()")
    eventually(lambda: page.texts(NODES) == ["node-0001"], "the earlier filter")
    page.evaluate("history.back()")
    eventually(lambda: page.texts("h1") == whole, "no filter")


# For each sentence in a list: whether all of it is within the page's width, and its lines.
SENTENCES = """[...document.querySelectorAll("td.text div")].map((cell) => {
    const { left, right, height } = cell.getBoundingClientRect();
    const whole = left >= 0 && right <= innerWidth && cell.scrollWidth <= cell.clientWidth;
    return [whole, Math.round(height / parseFloat(getComputedStyle(cell).lineHeight))];
})"""


@pytest.mark.parametrize(
    ("width", "media", "lines"), [(390, "screen", 5), (1280, "screen", 2), (700, "print", 2)]
)
def test_reasons_can_be_read_beside_long_names(cli, show, width, media, lines):
    eks, gke = CLOUD_NAMES
    web = workload("checkout-service-7d9f8b6c5d", [eks] * 3 + [gke], cpu="900m")
    objects = [node(eks), node(gke, cpu="16"), web]
    page = show(cli.run("plan -o html", objects, LEVELLING), width=width, media=media)
    sentences = page.evaluate(SENTENCES)
    assert page.texts("#moves td.text")
    assert all(whole and height <= lines for whole, height in sentences), sentences
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("paper", [(8.27, 11.69), (8.5, 11)], ids=["A4", "Letter"])
def test_paper_gets_every_row_and_names_the_filter(show, paper):
    page = show(plan_page(stretched_plan(3, 150, 0)))
    page.fill("#filter", "shop")
    on_screen = len(page.texts("td.pod"))
    page.evaluate("""addEventListener("beforeprint", () => window.printed = [
        document.querySelectorAll("td.pod").length, document.querySelector("h1").textContent])""")
    sheets = len(re.findall(rb"/Type /Page\b", page.pdf(paper)))
    rows, headline = page.evaluate("window.printed")
    assert (rows, headline[:18]) == (150, "Filtered by “shop”")
    assert sheets >= 5
    eventually(lambda: len(page.texts("td.pod")) == on_screen < 150, "the screen's rows again")


IN_SIGHT = """{
    const focused = document.activeElement, { left, top, bottom } = focused.getBoundingClientRect();
    const seen = (y) => focused.contains(document.elementFromPoint(left + 6, y));
    focused !== document.body && seen(top + 3) && seen(bottom - 3);
}"""


def test_the_keyboards_focus_stays_in_sight(show):
    page = show(plan_page(stretched_plan(3, 130, 0)), height=500)
    page.evaluate("document.querySelector('#moves .more').focus()")
    page.press("Enter")
    assert len(page.texts("td.pod")) == 130
    assert page.evaluate(IN_SIGHT)
    for _ in range(30):
        page.press("Tab", shift=True)
        assert page.evaluate(IN_SIGHT)
    page.press("Enter")
    assert page.texts("h1")[0].startswith("Filtered by “node-")
    assert page.evaluate(IN_SIGHT)
    for key in ("Tab", "Tab", "Enter", "Tab"):  # by the top bar's link, into the list
        page.press(key)
        assert page.evaluate(IN_SIGHT)
    assert page.evaluate("document.activeElement.closest('section').id") == "moves"
    page.evaluate("history.back()")
    eventually(lambda: page.evaluate("location.hash") == "", "the earlier filter")
    eventually(lambda: page.evaluate(IN_SIGHT), "the focus to be in sight")
