"""Where the bundled samples are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package when it is installed, and beside it in a checkout.
SAMPLES = next(filter(Path.is_dir, [_PACKAGE / "samples"]), _PACKAGE.parent / "samples")


def sample_names() -> list[str]:
    """Not every file there is a workflow."""
    return sorted(x.stem for x in SAMPLES.glob("*.py") if b"\ndef workflow(" in x.read_bytes())
