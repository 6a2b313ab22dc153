"""Plans in the terminal, in Markdown, in JSON and in pictures."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fleetpack.model.consolidations import Comparison, Drain, Kept, Move, NodeUsage, StrategyScore
from fleetpack.model.history import Stranded
from fleetpack.model.outcome import ClusterStatus, Synced
from fleetpack.model.plan import FieldChange
from fleetpack.model.resources import Ref
from fleetpack.report.cluster_status import status_document
from fleetpack.report.document import Bullets, Folded, Heading, Paragraph, Sketch, Table, code
from fleetpack.report.markdown import to_markdown, to_markdown_within
from fleetpack.report.output import render
from fleetpack.report.plans import comparison_document, comparison_fields
from fleetpack.report.sketch import sketch
from fleetpack.report.svg import pool_svg
from fleetpack.support.problems import Problem
from tests.support.objects import NOW
from tests.support.reports import (
    Branch,
    drain,
    node_plan,
    outcome,
    plan,
    pool,
    render_outcome,
    render_plan,
)

PIECES = [
    *"\\`*_[]()<>|~$#@!&/:-+= \n\ra1",
    *("```", "<b>", "</details>", "<!--", "/merge", "@all", "#12", "1. ", ":tada:", "&amp;"),
    *("http://a.example", "www.a.example", "[a](b)", "![a](b)", "---"),
]
hostile_text = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda parts: "".join(parts) + "x")
parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def test_the_plan_leads_with_the_verdict_and_draws_each_node():
    text = render_plan(plan(pools=[pool(4)]), "text")
    assert " ".join(text.split()).startswith(
        "The plan empties 2 nodes (4 GPUs), saves about $72 a day and restarts 2 pods in 1 "
        "namespace, with no service down. The next pass empties 1 node (2 GPUs), saves about $36 a "
        "day and restarts 1 pod in 1 namespace, with no service down. 1 more node is planned "
        "for later, and not yet rehearsed."
    )
    assert "n1    ▂▂ ·· → ·· ··  emptied next" in text
    assert "n2    ▄▄ ██ → ▆▆ ██  takes pods" in text
    assert "\x1b" not in text
    assert "\x1b[32m" in render_plan(plan(pools=[pool()]), "text", color=True)


def test_pods_that_will_not_come_back_are_in_the_verdict():
    lost = Drain("n1", (Move("team/bare", None),), 1)
    text = render_plan(plan(pools=[pool(drains=(lost,))]), "text")
    assert text.startswith("The plan empties 1 node (1 GPU) and ends 1 pod for good.")


def test_a_large_fleet_stays_short_and_within_the_width():
    nodes = [node_plan(f"n{number}", action="create") for number in range(1214)]
    lines = render_plan(plan(*nodes, pools=[pool(1214)]), "text", width=80).splitlines()
    assert len(lines) < 90
    assert max(map(len, lines)) <= 80
    assert [line.split()[-4] for line in lines if line.endswith("nodes in use")] == ["1,214", "607"]
    assert "  - Phase: Running (1,214)" in lines


def test_control_characters_never_reach_the_terminal():
    evil = "a\x1b[2Jb\rc\x9bd\u202ee\n::error::f"
    node = node_plan(notes=(evil,), summary={evil: evil}, action="refuse", message=evil)
    planned = plan(node, pools=[pool(message=evil)], problems=(Problem(message=evil, file=evil),))
    for text in (render_plan(planned, "text"), render_outcome(outcome(errors=(evil,)), "text")):
        assert "a\ufffd[2Jb" in text
        assert text.replace("\n", "").isprintable()


def test_a_list_change_names_the_item_that_differs():
    changes = (
        FieldChange("spec.policies", [{"max": 1}, {"max": 4}], [{"max": 1}, {"max": 8}]),
        FieldChange("status.nodes", list("abcd"), list("abce")),
    )
    text = render_plan(plan(node_plan(action="update", changes=changes)), "text")
    assert "spec.policies[1].max: 4 → 8" in text
    assert "status.nodes: gains e; loses d" in text


def test_a_pass_prints_the_plans_shape_and_what_happened():
    synced = (Synced(Ref("GPUNode", "n1"), "conflict", "flux owns spec.manageMode"),)
    done = outcome(plan(pools=[pool()]), synced=synced, drains=(drain(),))
    summary = "Emptied n1 (2 GPUs, 1 eviction) and found 1 conflict."
    assert render_outcome(done, "text").startswith(summary)
    printed = json.loads(render_outcome(done, "json"))
    assert printed.keys() >= json.loads(render_plan(done.plan, "json")).keys()
    assert (printed["summary"], printed["drains"][0]["result"]) == (summary, "drained")


def test_json_loads_nothing_heavy():
    program = (
        "import sys, datetime; from fleetpack.model.plan import Plan;"
        "from fleetpack.report.plans import plan_document;"
        "from fleetpack.report.output import render; plan = Plan(time=datetime.datetime.now());"
        "render(plan, plan_document(plan), 'json'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"rich", "yaml", "pydantic", "fleetpack.report.terminal"} & set(loaded)


def structure(markdown):
    tokens = parser.parse(markdown)
    inline = {child.type for token in tokens for child in token.children or ()}
    return [token.type for token in tokens], inline - {"text", "code_inline"}


def everywhere(text):
    blocks = [Heading(text), Paragraph(text), Bullets([text, code(text)]), Sketch([text])]
    return to_markdown([Folded(text, blocks), Table([text, "b"], [[code(text), text]])])


@given(hostile_text)
@example("a\r/merge")
@example("a\\|b")
def test_users_text_cannot_change_the_markdown_around_it(text):
    markdown = everywhere(text)
    assert structure(markdown) == structure(everywhere("plain"))
    assert markdown.count("<") == everywhere("plain").count("<")
    assert not re.search(r"(?m)\r|^/|@\w", markdown)
    outside_code = re.sub(r"(?s)```text.*?```|(?<!\\)`[^`]*`", "", markdown)
    assert not re.search(r"#\d|://|www\.|:tada:", outside_code)


@given(hostile_text)
def test_users_text_reads_the_same_after_escaping(text):
    [inline] = [t for t in parser.parse(to_markdown([Paragraph(text)])) if t.type == "inline"]
    shown = "".join(child.content for child in inline.children).replace("\N{WORD JOINER}", "")
    assert shown.split() == text.split()


@pytest.mark.parametrize("size", [400, 3_000, 20_000])
def test_a_long_document_is_cut_from_its_end_without_breaking_it(size):
    table = Table(["n"], [["é" * 100]] * 500)
    text = to_markdown_within([Heading("Verdict"), *[Folded("More", [table])] * 10], size)
    assert len(text.encode()) <= size
    assert text.startswith("## Verdict")
    assert "Cut to fit" in text
    assert text.count("<details>") == text.count("</details>")


def area(picture, color):
    paths = ElementTree.fromstring(picture).iterfind(f".//{{*}}path[@class='{color}']")
    boxes = (box for path in paths for box in re.findall(r"h([\d.]+)v([\d.]+)", path.get("d")))
    return sum(float(width) * float(height) for width, height in boxes)


@pytest.mark.parametrize("size", [6, 1214])
def test_the_picture_fits_a_page_and_is_to_scale(size):
    picture = pool_svg(pool(size))
    assert int(ElementTree.fromstring(picture).get("height")) < 560
    assert len(picture) < 200_000
    assert b"prefers-color-scheme:dark" in picture
    # Each emptied node has two GPUs, and a quarter of one in use.
    assert area(picture, "freed") / area(picture, "moving") == pytest.approx(8, rel=0.15)


def test_no_picture_takes_a_node_with_cpu_pods_for_empty_or_unknown_use_for_full():
    nodes = (
        NodeUsage("cpu-pods", "kept", (0, 0), (0, 0)),
        NodeUsage("unreadable", "kept", (1000, 1000), (1000, 1000), known=False),
    )
    odd = pool(drained=True, nodes=nodes, gpus_used_milli=2000)
    picture = pool_svg(odd)
    assert (area(picture, "empty"), area(picture, "used")) == (0, 0)
    assert area(picture, "idle") == area(picture, "unknown") > 0
    assert b"1 node in use, 1 unknown: 2 GPUs, 0% used" in picture
    text = render_plan(plan(pools=[odd]))
    assert "unreadable  ?? ??  use unknown" in text
    assert "0 of 2 GPUs in use, and 2 more unknown" in text
    assert "already empty" not in text


def test_names_stay_text_in_the_picture():
    name = "<script>&\x00"
    picture = pool_svg(pool(policy=name, nodes=(NodeUsage(name, "kept", (500,), (500,)),)))
    root = ElementTree.fromstring(picture)
    assert root.find(".//{*}script") is None
    assert "<script>&\ufffd" in root.itertext()


def test_a_comparison_totals_each_strategy_and_flags_stranded_pods():
    scores = (
        StrategyScore(
            strategy="gpu-only", nodes=3, gpus=9, evictions=4, stranding_drains=1, stranded_pods=2
        ),
        StrategyScore(strategy="first-fit", nodes=2, gpus=6, evictions=3, cost_per_hour="2"),
        StrategyScore(strategy="optimal", nodes=2, gpus=8, evictions=3, gpus_bound=8),
    )
    pools = [Comparison(name, "first-fit", scores) for name in ("a", "b")]
    text = to_markdown(comparison_document(pools))
    assert text.startswith(
        "## GPUs freed: gpu-only 18 (stranding 4 pods), first-fit 12, optimal 16."
    )
    assert r"| **first-fit (in use)** | 2 | 6 | 3 | 0 | \$48 |" in text
    assert (
        json.loads(render(comparison_fields(pools), (), "json"))["comparisons"][1]["policy"] == "b"
    )


@pytest.mark.parametrize(
    "pattern",
    ["gke-prod-gpu-a100-pool-1a2b3c4d-x{}zq", "ip-10-0-{}-17.us-west-2.compute.internal"],
)
def test_the_long_names_that_clouds_give_are_told_apart_in_pictures(pattern):
    nodes = tuple(NodeUsage(pattern.format(n), "kept", (500,), (500,)) for n in (11, 12))
    picture = ElementTree.fromstring(pool_svg(pool(nodes=nodes)))
    assert len({text.text for text in picture.iter() if text.get("class") == "name"}) == 2
    assert len({line[0] for line in next(sketch(pool(nodes=nodes))).lines[1:3]}) == 2


def test_the_verdict_counts_the_services_that_go_down_and_each_move_has_its_method():
    moves = (
        Move("team/web", "n2", workload="web", only_replica=True, method="surge"),
        Move("team/db-0", "n2", workload="db", only_replica=True, predicted="n3"),
    )
    text = render_plan(plan(pools=[pool(drains=(Drain("n1", moves, 2),))]), width=200)
    assert "restarts 2 pods in 1 namespace, with 1 service down." in text.splitlines()[0]
    rows = [" ".join(line.split()) for line in text.splitlines() if "team/" in line]
    assert rows == [
        "team/db-0 0 n1 n3 evict, downtime next pass",
        "team/web 0 n1 n2 surge next pass",
    ]


def test_with_several_pools_moves_and_reasons_come_first_and_objects_shrink_to_counts():
    nodes = [node_plan(f"gpu-{number}", action="create") for number in range(40)]
    kept = (Kept("n2", "LocalStorage", "the volume hf-cache would be lost"),)
    text = render_plan(plan(*nodes, pools=[pool(policy=name, kept=kept) for name in "abc"]))
    places = [text.index(part) for part in ("team/web-n1", "hf-cache", "Pool a", "GPUNode (40)")]
    assert places == sorted(places)
    assert "gpu-7" not in text


def test_the_plan_takes_as_long_as_its_slowest_pool():
    pools = [pool(policy="a", estimated_seconds=90), pool(policy="b", estimated_seconds=9000)]
    assert "The whole plan takes about 2 hours." in render_plan(plan(pools=pools), width=200)
    assert "takes about" not in render_plan(plan(pools=[pool()]), width=200)


def test_an_idle_pass_is_one_line():
    idle = outcome(plan(pools=[pool(drained=True, policy=name) for name in "abc"]))
    assert render_outcome(idle) == (
        "Nothing to do. Cluster prod, branch main at aaaaaaa. Pools: NoCandidate (3).\n"
    )


def test_a_replacement_without_a_node_is_shown_with_the_scheduler_s_message():
    stranded = (Stranded("team/web-x", "team/Deployment/web", "pool-a", NOW, "over quota"),)
    branch = Branch()
    branch.publish(outcome())
    assert branch.publish(outcome(stranded=stranded)) == "prod: 1 replacement has no node"
    status = ClusterStatus(
        time=NOW,
        namespace="fleetpack",
        last_pass=None,
        running=None,
        pause=None,
        draining=("n1",),
        drained=(),
        set_aside={},
        unpublished=(),
        stranded=stranded,
        waits={"n1": "waiting for team/web-x"},
    )
    shown = render(status, status_document(status), "text")
    assert "Draining n1: waiting for team/web-x" in shown
    for text in (shown, branch.text("README.md"), render_outcome(outcome(stranded=stranded))):
        assert "team/web-x" in text
        assert "over quota" in text
