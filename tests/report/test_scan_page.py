"""The page of `scan -o html`, used in Chromium as a reader would use it."""

import json
import re
from collections import Counter
from decimal import Decimal

import msgspec
import pytest

from benchmarks import make_cluster
from fleetpack.report.scan_page import scan_page
from fleetpack.run.preview import Inputs
from fleetpack.run.scan import run_scan
from tests.support.browser import CHROMIUM, Browser
from tests.support.objects import PROBE, node, pod

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

MARKUP = '"></script><img src=x onerror=alert(1)>é'
DOMAIN = ".eu-west-1.compute.internal"
FOCUSED = "document.activeElement"
NAME = "e.ariaLabel"
CELLS = "[...e.cells].map(cell => cell.innerText)"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as running:
        yield running


def scanned(folder, items):
    """The page, and the JSON of the same scan."""
    source = folder / "dump.json"
    source.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    found = run_scan(Inputs(snapshots=[source]), {"": Decimal(2)}, 0.1)
    return scan_page(found), json.loads(msgspec.json.encode(found))


def replica(name, on, share, workload="web", **options):
    return pod(name, on, share, card=0, workload=workload, spec=PROBE, **options)


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Thirty light nodes that can be emptied onto thirty others, and one with two blockers."""
    items = [node(f"stuck{DOMAIN}"), pod("bare", f"stuck{DOMAIN}", 0.1, owner=None, spec=PROBE)]
    items.append(pod("train", f"stuck{DOMAIN}", 0.1, owner="Job", namespace="ml", spec=PROBE))
    for number in range(30):
        full, light = f"full-{number}{DOMAIN}", f"light-{number}{DOMAIN}"
        owner = {"workload": "web-api" if number < 4 else "web"}
        owner["namespace"] = "shop" if number in (4, 5) else "team"
        items += [node(full), replica(f"big-{number}", full, 0.8, "big")]
        items += [node(light), replica(f"small-{number}", light, 0.2, **owner)]
    items[-1]["metadata"]["name"] = "long" * 60
    html, scan = scanned(tmp_path_factory.mktemp("fleet"), items)
    assert scan["withoutDowntime"]["restarts"] >= 24
    return html, scan


def moves_of(scan):
    drains = (drain for pool in scan["consolidations"] for drain in pool["drains"] + pool["later"])
    return [move for drain in drains for move in drain["moves"]]


def tip(browser):
    return "".join(browser.each("#tip"))


def test_the_page_shows_the_gain_and_each_node_s_pods_as_text(browser, tmp_path):
    full = f"full{MARKUP}"
    items = [node(full), replica("web-1", full, 0.75), node("light")]
    items += [node("third"), replica("web-3", "third", 0.9)]
    html, _ = scanned(tmp_path, [*items, replica(f"web{MARKUP}", "light", 0.25)])
    browser.open(html)
    assert browser.each("h1")[0].startswith("1 of 3 GPUs (1 node) can be freed with no downtime")
    assert "$1,460\na month to save" in browser.each(".tile")

    browser.point(".now .moving")
    assert f"team/web{MARKUP} (0.25 GPU) → {full} (old pod stops first)" in tip(browser)
    assert browser.each(".now .related", NAME) == [full]
    browser.point("h1")
    assert tip(browser) == ""
    browser.point('.after [aria-label^="full"]', click=True)
    browser.point("h1")
    assert f"team/web{MARKUP} (0.25 GPU), from light" in tip(browser)
    browser.point("h1", click=True)
    assert tip(browser) == ""

    assert f"team/web{MARKUP}" in browser.each("#moves td")
    assert browser.evaluate("document.querySelectorAll('img, [onerror]').length") == 0
    assert (len(browser.requests), browser.errors, "://" in html) == (1, [], False)
    background = "getComputedStyle(e).backgroundColor"
    assert browser.each("body", background) == ["rgb(246, 248, 250)"]
    browser.open(html, width=400, scheme="dark")
    assert browser.each("body", background) == ["rgb(13, 17, 23)"]
    assert browser.each("html", "e.scrollWidth - e.clientWidth") == [0]


def test_a_pop_up_gives_every_blocker_and_no_code_stands_unexplained(browser, page):
    browser.open(page[0])
    browser.point('.now [aria-label^="stuck"]')
    assert "A pod that nothing would restart. Pod team/bare" in tip(browser)
    assert "A job that would lose its progress. Pod ml/train" in tip(browser)
    [text] = browser.each("main")
    assert not {kept["reason"] for kept in page[1]["consolidations"][0]["kept"]} & set(text.split())
    assert {"Surge", "Evict", "Stranded"} <= set(browser.each("dt"))


def test_the_search_filters_boxes_and_rows_by_node_namespace_and_workload(browser, page):
    browser.open(page[0])

    def found(text, scope=""):
        browser.each("#search select", f"e.value = '{scope}'")
        browser.type("#search input", text)
        boxes = sorted(browser.each(".now .node:not(.miss)", NAME))
        assert sorted(browser.each("#all-nodes td:first-child")) == boxes
        return [name.removesuffix(DOMAIN) for name in boxes]

    assert found(f" LIGHT-1{DOMAIN} ") == found("light-1", "node") == ["light-1"]
    assert len(found("light-1")) == 11
    assert found("shop", "namespace") == ["light-4", "light-5"]
    expected = sorted(m["pod"] for m in moves_of(page[1]) if m["pod"].startswith("shop/"))
    assert sorted(browser.each("#moves td:first-child")) == expected != []
    assert found("team/web-api", "workload") == [f"light-{number}" for number in range(4)]
    assert (len(found("web", "workload")), len(found("web"))) == (26, 30)
    assert found("shop", "node") == browser.each(".pool") == []
    assert browser.each("output")[0].startswith("0 of 61 nodes and 0 of ")
    assert browser.each("#findings h2") == []
    assert len(found("")) == 61
    assert "What holds the rest" in browser.each("#findings h2")


def test_a_row_leads_to_its_box(browser, page):
    browser.open(page[0])
    link = "#moves tbody tr:last-child td:nth-child(4) a"
    browser.point(link, click=True)
    assert (
        [browser.evaluate(f"{FOCUSED}.ariaLabel")] == browser.each(link) == browser.each("#tip h3")
    )


def in_window(browser, selector):
    box = "e.getBoundingClientRect()"
    inside = f"{box}.top >= 0 && {box}.bottom <= innerHeight && {box}.right <= innerWidth"
    return browser.each(selector, inside) == [True]


def test_the_keyboard_goes_from_node_to_node_and_the_page_has_few_stops(browser, page):
    browser.open(page[0], width=700, height=330)
    assert browser.each("a, button, input, select", "e.tabIndex").count(0) == 7
    browser.press("Tab")
    assert browser.each(":focus") == ["Skip the drawings"]
    browser.press("Enter")
    assert browser.evaluate(f"{FOCUSED}.id") == "findings"

    browser.point(".now .node", click=True)  # pins its pop-up, and leaves the pointer there
    names, visited = browser.each(".now .node", NAME), []
    for _ in names[:30]:
        visited += browser.each("#tip h3")
        assert in_window(browser, "#tip")
        browser.press("ArrowRight")
    assert visited == names[:30]
    browser.press("End")
    assert (browser.each("#tip h3"), in_window(browser, "#tip")) == (names[-1:], True)
    browser.press("Home", "ArrowDown")
    assert browser.each("#tip h3") == browser.each(":focus", NAME) != names[:1]
    browser.press("ArrowUp", "Enter", "Tab")
    assert browser.each(".after :focus", NAME) == browser.each("#tip h3") == names[:1]
    assert "Pods after" in tip(browser)
    browser.press("Escape")
    assert tip(browser) == ""
    browser.type("#search input", "stuck")
    browser.press("Enter")
    assert browser.each("#tip h3") == [f"stuck{DOMAIN}"]


def test_print_has_every_move_and_a_long_name_hides_no_column(browser, page):
    html, scan = page
    for width, media in ((1000, "screen"), (700, "print")):
        browser.open(html, width=width)
        browser.emulate(media)
        assert set(browser.each(".table", "e.scrollWidth - e.clientWidth")) == {0}
        assert "team/" + "long" * 60 in browser.each("#moves td")
    assert set(browser.each(".table", "e.scrollHeight - e.clientHeight")) == {0}
    assert len(browser.each("#moves tbody tr")) == len(moves_of(scan))
    # Each printed link is an annotation in the PDF: two for a move, and one for a node.
    assert browser.pdf().count(b"/Subtype /Link") >= 2 * len(moves_of(scan)) + 61


@pytest.mark.parametrize("seed", range(1, 7))
def test_the_drawings_the_tables_and_the_json_agree(browser, tmp_path, seed):
    html, scan = scanned(tmp_path, make_cluster.build(seed))
    browser.open(html)
    moves = moves_of(scan)
    rows = [(pod, source, to) for pod, _, source, to, *_ in browser.each("#moves tbody tr", CELLS)]
    assert sorted(rows) == sorted((m["pod"], m["source"], m["predicted"] or m["to"]) for m in moves)

    use = "parseFloat(bar.style.getPropertyValue('--use') || 0)"
    cards = f"[...e.children].map(bar => Math.round(10 * {use}))"
    now = dict(browser.each(".now .node", f"[{NAME}, {cards}]"))
    after = now | dict(browser.each(".after .node", f"[{NAME}, {cards}]"))
    usage = [entry for pool in scan["consolidations"] for entry in pool["nodes"]]
    assert now == {entry["node"]: entry["before"] for entry in usage}
    assert after == {entry["node"]: entry["after"] for entry in usage}
    assert sorted(browser.each("#all-nodes td:first-child")) == sorted(now)

    freed = browser.each(".after .freed", NAME)
    assert set(freed) == set(browser.each(".now .moving", NAME)) == {m["source"] for m in moves}
    gpus = sum(len(now[name]) for name in freed)
    assert f"{gpus}\nGPUs to free, no downtime" in browser.each(".tile")
    arriving = Counter()
    for move in moves:
        arriving[move["predicted"] or move["to"]] += move["gpuMilli"]
    assert not arriving.keys() & freed
    for name in now.keys() - freed:
        assert sum(after[name]) - sum(now[name]) == pytest.approx(arriving[name], abs=10), name
    assert re.search(rf"moves {len(moves)} pods", browser.each(".lead")[0])
