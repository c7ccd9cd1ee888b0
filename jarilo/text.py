"""Numbers and tables as text."""

import math
from collections.abc import Sequence


def size(nbytes: float) -> str:
    """With three digits, in units of 1,000."""
    rounded = float(f"{nbytes:.3g}")
    power = min(int(math.log10(max(rounded, 1))) // 3, 4)
    return f"{rounded / 1000**power:#.3g}".rstrip(".") + " " + ("B", "kB", "MB", "GB", "TB")[power]


def aligned(lines: Sequence[Sequence[str]], text_columns: int = 1, between: str = "  ") -> str:
    """Text is set flush left, and the numbers after it flush right. A line may be short."""
    widths = [max(len(x[i]) for x in lines if i < len(x)) for i in range(len(lines[0]))]
    sides = "<" * text_columns + ">" * len(widths)
    return "\n".join(
        between.join(f"{cell:{sides[i]}{widths[i]}}" for i, cell in enumerate(line)).rstrip()
        for line in lines
    )
