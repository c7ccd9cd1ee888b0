import numpy as np
import pytest


@pytest.fixture
def seeded(monkeypatch):
    """Eager stages draw from the system's entropy."""
    source, make = np.random.default_rng(0), np.random.default_rng
    monkeypatch.setattr(
        "secrets.randbits", lambda bits: int.from_bytes(source.bytes(bits // 8), "big")
    )
    monkeypatch.setattr("numpy.random.default_rng", lambda seed=source: make(seed))
