import tempfile

import pytest

from jarilo.profiling import peaks
from jarilo.profiling.figures import Peaks


@pytest.fixture(autouse=True)
def without_peaks(monkeypatch, tmp_path):
    """Measuring them takes a second. Traces without a folder go to the test's own."""
    monkeypatch.setattr(peaks, "measure", lambda device, dtype: Peaks(100.0, 10.0))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
