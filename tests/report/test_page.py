"""The report, as an HTML parser reads it."""

import json
import re
import shutil
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from jarilo import StandardWorkflow
from jarilo.cli import main
from jarilo.data import Dataset, Split, read_table
from jarilo.errors import DivergenceError
from jarilo.report import charts
from jarilo.report.page import page
from jarilo.text import size
from jarilo.units import All2All
from jarilo.workflows.comparison import compare
from tests.workflows.nets import QUIET, blobs, dense, forked, interrupt, pictures

X, Y = blobs()
MARKUP = "</title></svg><blink a=\"'>&amp;"


class Page(HTMLParser):
    def __init__(self, *folders):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page(folders).encode().decode())
        self.text = "\n".join(self.texts)
        self.lines = list(pairwise(tag for tag, _ in self.tags)).count(("path", "title"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def all(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_runs_are_overlaid_in_a_page_that_needs_nothing_else():
    for name, codec in (("a/run", None), ("b/run", "topk(0.1)")):
        forked().fit(*pictures(), test=pictures(9, 1), epochs=2, compress=codec, out=name)
    assert main(["report", "a/run", "b/run", "a/run/"]) == 0
    assert Path("report.html").read_text(encoding="utf-8") == page(["a/run", "b/run"])
    shown = Page("a/run", "b/run")
    for title in ("Confusion matrix", "Worst mistakes", "First-layer filters", "Workflow"):
        assert shown.texts.count(title) == 2
    assert shown.lines == 2 * (1 + 2 + 2 + 1)
    result = json.loads(Path("b/run/result.json").read_text())
    assert f"{result['test_accuracy']:.2%}" in shown.texts and "b/run" in shown.texts
    assert f"{size(result['bytes_per_step'] * result['steps'])} (" in shown.text
    addresses = [x[key] for _, x in shown.tags for key in ("src", "href") if key in x]
    assert shown.all("img") and all(x.startswith(("data:image/png;", "#")) for x in addresses)
    assert not shown.all("script") and not re.search(r"url\(|@import", shown.text)


@pytest.mark.parametrize("label", [f"class{MARKUP}", f"number{MARKUP}"])
def test_users_text_stays_text(label):
    def quoted(text):
        return '"' + text.replace('"', '""') + '"'

    lines = [",".join(quoted(name + MARKUP) for name in ("number", "class", "kind"))]
    lines += [
        f"{i / 7},{quoted(f'{i % 2}{MARKUP}')},{quoted(MARKUP * (1 + i % 3))}" for i in range(30)
    ]
    Path("table.csv").write_text("\n".join(lines))
    data = read_table("table.csv", label=label, test=0.5)
    workflow = StandardWorkflow(input_shape=data.input_shape, **QUIET)
    All2All(workflow, outputs=data.outputs, name=f"unit{MARKUP}\0")(workflow.input)
    workflow.fit(data, epochs=3, lr=0, out=(folder := "<blink>&lt;\udcff"))
    shown = Page(folder)
    assert not shown.all("blink") and len(shown.all("html")) == 1
    target = f"0{MARKUP}" if label.startswith("class") else label
    for text in (target, f"kind{MARKUP}", MARKUP * 2, f"unit{MARKUP}\ufffd", "<blink>&lt;\ufffd"):
        assert text in shown.texts


def test_a_thousand_classes_make_a_small_page():
    inputs = np.random.default_rng(0).normal(size=(1000, 4))
    dense(outputs=1000, batch_size=500).fit(
        inputs, range(1000), test=(inputs, range(1000)), out="run"
    )
    assert "the 20 most confused of 1,000 classes" in Page("run").text
    assert len(page(["run"])) < 100_000


def test_runs_that_have_not_ended_say_so():
    with pytest.raises(KeyboardInterrupt):
        interrupt(dense(), step=1).fit(X, Y, out="early")
    with pytest.raises(DivergenceError):
        dense(optimizer="sgd", lr=1e30).fit(X, X[:, :3], out="wild")
    assert "No step has been recorded yet." in Page("early").texts
    shown = Page("early", "wild")
    assert {"0 of 4, unfinished", "0 of 4, diverged"} <= set(shown.texts)
    assert "Train with --profile" in shown.text and "lower learning rate" in shown.text


def test_times_are_those_of_the_profile_and_metrics_alone_will_do():
    dense().fit(X, Y, epochs=2, out="run", profile=True)
    phase = json.loads(Path("run/profile.json").read_text())["workers"][0]["phases"][0]
    shown = Page("run").text
    (update,) = (unit for unit in phase["units"] if unit["name"] == "LANSUpdate")
    assert f"LANSUpdate\n{update['host_ms']:.3f} ms" in shown
    assert f"The mean of {phase['count']} training steps" in shown
    Path("bare").mkdir()
    shutil.copy("run/metrics.jsonl", "bare")
    assert Page("bare").lines == 3


def test_a_comparison_stands_for_its_runs():
    compare(
        lambda: dense(data=Dataset(Split(X, Y))), ["sign"], seeds=2, out="all", tensorboard=True
    )
    (codec,) = (path.name for path in Path("all").glob("sign*"))
    assert {f"{codec}/seed-0", f"{codec}/seed-1"} <= set(Page("all").texts)
    assert len(list(Path("all").glob("*/*/tensorboard/events*"))) == 2


@pytest.mark.parametrize(
    ("arguments", "file", "contents", "cause"),
    [
        (["absent"], None, None, "there is no folder absent"),
        (["."], None, None, "holds no run, but run does"),
        (["run", "--out", "run/result.json"], None, None, "ends in .html"),
        (["run"], "metrics.jsonl", '{"step": 1', "metrics.jsonl: it is damaged"),
        (["run"], "result.json", '{"step_ms": []}', "run: it is damaged"),
        (["run"], "overview.json", "[", "overview.json is not readable"),
        (["run"], "overview.json", '{"version": 2}', "formats up to 1: upgrade it"),
        (["run"], "overview.json", '{"version": 1, "graph": [3]}', "run: it is damaged"),
    ],
)
def test_bad_input_is_named(capsys, arguments, file, contents, cause):
    dense().fit(X, Y, out="run")
    if file:
        Path("run", file).write_text(contents)
    assert main(["report", *arguments]) == 2
    assert cause in capsys.readouterr().err and not Path("report.html").exists()


def test_targets_far_from_zero_are_told_apart():
    latitudes = 52.5 + X[:, 0] / 1000
    dense(outputs=1).fit(X, latitudes, test=0.5, lr=0, out="run")
    shown = Page("run")
    across = [float(dot["x"]) for dot in shown.all("use") if "opacity: 0.55" in dot["style"]]
    assert max(across) - min(across) > 50
    assert len({text for text in shown.texts if re.fullmatch(r"52\.\d{4,}", text)}) > 16


@pytest.mark.parametrize("values", [[1, 1], [0.9991, 1], [0.1001, 0.1003], [0, 0]])
def test_ticks_of_accuracy_differ_and_stay_within_its_range(values):
    chart = charts.lines("", [charts.Line("run", "red", list(enumerate(values)))], charts.percent)
    ticks = [float(x.text[:-1]) for x in chart.iter("text") if x.text.endswith("%")]
    assert ticks == sorted(set(ticks)) and 0 <= ticks[0] < ticks[-1] <= 100


@pytest.mark.parametrize(
    "values",
    [[0, 0], [1, 1], [1e-9, 1e30], [-3, 1e-3], [1, np.nan], [1, 1e305], [1e-320, 1], [0, 5e-324]],
)
def test_a_line_stays_within_its_chart(values):
    chart = charts.lines("", [charts.Line("run", "red", list(enumerate(values)))])
    heights = [float(dot.get("y")) for dot in chart.iter("use")]
    assert len(heights) == sum(x < 1e100 for x in values) and all(0 <= y <= 230 for y in heights)
    assert f"run: {charts.number(values[0])} at step 0" in [x.text for x in chart.iter("title")]
