import pytest

from jarilo.units import compressor


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(compressor, "_LEAST_BUCKET", 100)
