"""docs/compression.md runs as it is printed, and leaves out no stage."""

from jarilo.compression import marina
from jarilo.compression.stage import STAGES
from tests.compression.own_stages import own_names  # noqa: F401
from tests.test_manual import DOCS, examples


def test_the_examples_run():
    script = "\n".join(examples("compression.md"))
    assert script.count("\nassert ") >= 5
    exec(compile(script, "compression.md", "exec"), {"__name__": __name__})


def test_every_stage_and_type_is_described():
    text = (DOCS / "compression.md").read_text(encoding="utf-8")
    ours = [name for name, kind in STAGES.items() if kind.__module__.startswith("jarilo.")]
    assert [name for name in ours if f"`{name}`" not in text and f"`{name}(" not in text] == []
    assert [kind for kind in marina.CompressorType if f"`{kind.name}`" not in text] == []
