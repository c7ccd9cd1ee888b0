"""Comparison: the rows of a finished comparison, as text and as a picture."""

from dataclasses import dataclass

from jarilo.storage import PathLike
from jarilo.text import aligned, size
from jarilo.workflows.comparison import plot
from jarilo.workflows.comparison.rows import Row, metric_of

_TEXT_COLUMNS = 2  # The others hold numbers, and are set flush right.


@dataclass(frozen=True)
class Comparison:
    """`str` gives the table for a terminal."""

    rows: list[Row]

    def __str__(self) -> str:
        return aligned(self._cells(), _TEXT_COLUMNS)

    def markdown(self) -> str:
        cells = self._cells()
        for line in cells[1:]:
            line[0] = "`" + line[0].replace("|", "\\|") + "`"
        head, *body = aligned(cells, _TEXT_COLUMNS, " | ").splitlines()
        rules = ["-" * len(title) for title in head.split(" | ")]
        rules[_TEXT_COLUMNS:] = [f"{rule[1:]}:" for rule in rules[_TEXT_COLUMNS:]]
        return "".join(f"| {line} |\n" for line in (head, " | ".join(rules), *body))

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
    sizes = f"{row.bytes_per_step:,.0f}", size(row.final.bytes)
    return [score, *sizes, f"{row.ratio:,.1f}", f"{row.final.seconds:.2f}"]
