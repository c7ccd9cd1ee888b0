"""Comparison: the rows of a finished comparison, as text and as a picture."""

from dataclasses import dataclass

from jarilo.storage import PathLike
from jarilo.workflows.comparison import plot
from jarilo.workflows.comparison.rows import Row, metric_of

_TEXT_COLUMNS = 2  # The others hold numbers, and are set flush right.


@dataclass(frozen=True)
class Comparison:
    """`str` gives the table for a terminal."""

    rows: list[Row]

    def __str__(self) -> str:
        return "\n".join("  ".join(line).rstrip() for line in _aligned(self._cells()))

    def markdown(self) -> str:
        cells = self._cells()
        for line in cells[1:]:
            line[0] = "`" + line[0].replace("|", "\\|") + "`"
        head, *body = _aligned(cells)
        rule = ["-" * len(x) for x in head[:_TEXT_COLUMNS]]
        rule += [":".rjust(len(x), "-") for x in head[_TEXT_COLUMNS:]]
        return "".join(f"| {' | '.join(line)} |\n" for line in (head, rule, *body))

    def plot(self, path: PathLike) -> None:
        """Draw the score against bytes and against seconds. The suffix picks the format."""
        plot.write(self.rows, path)

    def _cells(self) -> list[list[str]]:
        head = ["Codec", "Feedback", "Seeds", metric_of(self.rows)]
        head += ["Bytes per step", "Bytes in all", "Ratio", "Seconds"]
        body = [[row.codec, row.feedback, _seeds(row), *_figures(row)] for row in self.rows]
        return [head, *body]


def _seeds(row: Row) -> str:
    seeds = len(row.runs) + len(row.diverged)
    return f"{seeds}, {len(row.diverged)} diverged" if row.diverged else str(seeds)


def _figures(row: Row) -> list[str]:
    if not row.runs:
        return ["-"] * 5
    style = ".2%" if row.runs[0].metric.endswith("accuracy") else "#.4g"
    score = f"{row.final.score:{style}}"
    if row.spread is not None:
        score += f" ± {row.spread:{style.replace('4', '2')}}"
    sizes = f"{row.bytes_per_step:,.0f}", _in_units(row.final.bytes)
    return [score, *sizes, f"{row.ratio:,.1f}", f"{row.final.seconds:.2f}"]


def _in_units(size: float) -> str:
    units = ["B", "kB", "MB", "GB", "TB"]
    while size >= 999.5 and len(units) > 1:
        size, units = size / 1000, units[1:]
    return f"{size:#.3g}".rstrip(".") + f" {units[0]}"


def _aligned(cells: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = ["<"] * _TEXT_COLUMNS + [">"] * (len(widths) - _TEXT_COLUMNS)
    return [
        [f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths, strict=True)]
        for line in cells
    ]
