"""The examples in the pages on layers run as they are printed."""

import pytest

from jarilo.units import Layer
from tests.test_manual import examples

PAGES = ["layers.md", "normalization.md", "units.md", "updates.md", "veles.md"]


@pytest.mark.parametrize("page", PAGES)
def test_the_page(page, monkeypatch):
    monkeypatch.setenv("JARILO_BACKEND", "numpy")
    monkeypatch.setattr(Layer, "classes", Layer.classes.copy())
    script = "\n".join(examples(page))
    assert "\nassert " in script
    exec(compile(script, page, "exec"), {"__name__": "manual"})
