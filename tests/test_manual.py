"""The examples in the manual run as they are printed, and its links lead somewhere."""

import dataclasses
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from jarilo import load, open_device
from jarilo.cli import _parser, main
from jarilo.cli.workflow_file import sample_names
from jarilo.compression import Codec
from jarilo.units import Layer
from jarilo.workflows.settings import Settings
from tests.cli.made_up import write_fashion
from tests.cuda.gpu import cuda_device
from tests.workflows.nets import blobs, dense

DOCS = Path(__file__).parents[1] / "docs"
README = DOCS.parent / "README.md"
PAGES = [README, *sorted(DOCS.glob("*.md"))]


def examples(page, language="python"):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(f"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def run(page, **names):
    names["__name__"] = "manual"
    exec(compile("\n".join(examples(page)), str(page), "exec"), names)
    return names


def prose(page):
    return re.sub(
        "^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE
    )


def anchors(page):
    titles = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Those within the repository, as (file, anchor)."""
    targets = re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`[^`\n]*`", "", prose(page))
    )
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in targets]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = [
        (file, at)
        for file, at in links(page)
        if not file.exists() or (at and at not in anchors(file))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} - {file for file, _ in links(README)} == set()


def test_the_command_line_takes_every_printed_command():
    script = "\n".join(block for page in PAGES for block in examples(page, "sh"))
    commands = re.findall(r"(?:^| )jarilo (.*)", script.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) > 25
    for command in commands:
        options = vars(_parser().parse_args(shlex.split(command, comments=True)))
        workflow = options.get("workflow")
        assert workflow is None or workflow.endswith(".py") or workflow in sample_names()
        for spec in options.get("codecs") or [options.get("compress")]:
            if spec not in (None, "none"):
                Codec(spec.partition(" with ")[0])


def test_every_page_with_python_is_run_by_a_test():
    tests = [file.read_text(encoding="utf-8") for file in Path(__file__).parent.rglob("*.py")]
    runners = "".join(text for text in tests if "examples(" in text)
    assert [x.name for x in PAGES[1:] if examples(x) and f'"{x.name}"' not in runners] == []


def test_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    monkeypatch.setattr("jarilo.data.fashion.DEBIAN_FOLDER", tmp_path)
    write_fashion(tmp_path, train=20, test=10)
    probabilities = run(README)["probabilities"]
    np.testing.assert_allclose(probabilities.sum(1), np.ones(10), rtol=1e-5)


@pytest.mark.parametrize("backend", ["ocl", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_page_on_own_layers(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())
    for file, language in [("cube.cl", "c"), ("cube.cu", "cuda")]:
        Path(file).write_text(*examples("own-units.md", language))
    shown = run("own-units.md")
    device = cuda_device() if backend == "cuda" else open_device(backend)
    checks = shown["check_layer"](shown["FastCube"], (5, 7), backend=device)
    assert [check.split()[-1] for check in checks][-2:] == ["float32", "float64"]


def test_the_cuda_page(monkeypatch):
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    (images, labels), wf, opened = blobs(), dense(), []

    def on_numpy(backend, **options):
        opened.append(backend)
        return open_device("numpy", **options)

    run("cuda.md", open_device=on_numpy, wf=wf, images=images, labels=labels)
    assert (opened, wf.result["backend"]) == (["cuda"], "numpy")


def test_the_workflows_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    assert "".join(examples("workflows.md")).count("\nassert ") >= 5
    run("workflows.md")


def test_the_graph_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (kernel,) = examples("graph.md", "c")
    Path("square.cl").write_text(kernel)
    run("graph.md")


def test_the_command_line_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    (file,), (command,) = examples("command-line.md"), examples("command-line.md", "sh")
    Path("table.py").write_text(file)
    inputs, labels = blobs()
    np.savez("table.npz", inputs=inputs, labels=labels)
    assert main(command.split()[1:]) == 0
    assert (load("runs/table").predict(inputs).argmax(1) == labels).mean() > 0.8


def test_every_setting_is_described():
    text = (DOCS / "workflows.md").read_text(encoding="utf-8")
    assert [f.name for f in dataclasses.fields(Settings) if f"`{f.name}`" not in text] == []
