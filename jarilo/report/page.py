"""The report: first the runs together, then each by itself."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element, tostring

from jarilo.report import charts, predictions
from jarilo.report.charts import Line, number, percent
from jarilo.report.markup import Bar, Child, bars, card, note, picture, table, tag
from jarilo.report.overview import Json
from jarilo.report.runs import Run, read_runs, reading
from jarilo.report.style import COLOURS, STYLE
from jarilo.storage import PathLike
from jarilo.text import size

# Whatever the page holds, a browser is to fetch nothing for it, and run nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SPLITS = {"test": "solid", "validation": "dashed", "train": "dotted"}
_METRICS = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "rmse": "RMSE",
}
_CLASS_SCORES = {
    "balanced_accuracy": ("balanced accuracy", "{:.2%}".format),
    "f1": ("F1", "{:.3f}".format),
    "auc": ("AUC", "{:.3f}".format),
    "iou": ("IoU", "{:.3f}".format),
}
_MOST_BARS = 16
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    **{f"{split}_accuracy": (f"{split} accuracy", "{:.2%}".format) for split in _SPLITS},
    **{
        f"{split}_{key}": (f"{split} {title}", shown)
        for split in _SPLITS
        for key, (title, shown) in _CLASS_SCORES.items()
    },
    **{f"{split}_rmse": (f"{split} RMSE", number) for split in _SPLITS},
    **{f"{split}_loss": (f"{split} loss", number) for split in _SPLITS},
    "compress": ("codec", str),
    "bytes_per_step": ("sent a step", size),
    "step_ms": ("ms a step", "{:.3g}".format),
}
_SETTINGS = ("device", "workers", "parameters", "optimizer", "lr", "batch_size", "dtype", "seed")


def page(folders: Sequence[PathLike]) -> str:
    runs = read_runs(folders)
    sections = []
    for run in runs:
        with reading(run.folder):
            _summary([run]), _bytes_bar(run)  # Alone first, so that a damaged run is named.
            sections.append(_section(run))
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"Jarilo: {', '.join(run.name for run in runs)}"),
        tag("style", STYLE),
    )
    together = _summary(runs), tag("div", *_shared_cards(runs), class_="cards shared")
    body = tag("body", tag("h1", "Jarilo report"), *together, *sections)
    html = tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")
    return f"<!DOCTYPE html>\n{html}\n"


def _colour(run: Run) -> str:
    return COLOURS[run.number % len(COLOURS)]


def _badge(run: Run) -> Element:
    return tag("span", tag("i", class_="swatch", style=f"background:{_colour(run)}"), run.name)


# The runs together


def _summary(runs: Sequence[Run]) -> Element:
    keys = [key for key in _COLUMNS if any(key in run.facts for run in runs)]
    if all(run.facts.keys() & {"train_accuracy", "train_rmse"} for run in runs if run.history):
        keys = [key for key in keys if not key.endswith("_loss")]  # It is for several outputs.
    if all("test_f1" in run.facts for run in runs):  # The table has room for one split's.
        keys = [key for key in keys if key.removeprefix("validation_") not in _CLASS_SCORES]

    def row(run: Run) -> list[Child]:
        steps = f"{run.step:,}"
        if not run.result:
            planned = run.facts.get("planned_steps")
            steps += f" of {planned:,}" if planned else ""
            steps += ", diverged" if run.overview.fault else ", unfinished"
        cells = (_COLUMNS[key][1](run.facts[key]) if key in run.facts else "" for key in keys)
        return [tag("a", _badge(run), href=f"#run{run.number}"), steps, *cells]

    return table(["run", "steps", *(_COLUMNS[key][0] for key in keys)], map(row, runs))


def _shared_cards(runs: Sequence[Run]) -> Iterator[Element]:
    losses = [Line(x.name, _colour(x), _losses(x)) for x in runs if x.step]
    if not losses:
        yield card("Training loss", note("No step has been recorded yet."))
    else:
        hint = note("Each point is the mean since the one before.")
        yield card("Training loss", charts.lines("Training loss", losses), hint)
    for metric in _METRICS:
        if any(_scores(run, f"{split}_{metric}") for run in runs for split in _SPLITS):
            yield _epochs(runs, metric)
    if sent := [bar for run in runs if (bar := _bytes_bar(run))]:
        text = "One worker's gradient messages in all steps, and their share of uncompressed ones."
        yield card("Bytes sent", bars(sent), note(f"{text} A lone worker only counts them."))


def _losses(run: Run) -> list[charts.Point]:
    """Where the overview has no finer ones, those of the epochs."""
    fine = [(point["step"], point["loss"]) for point in run.overview.curve]
    return [x for x in _scores(run, "train_loss") if not fine or x[0] < fine[0][0]] + fine


def _scores(run: Run, key: str) -> list[charts.Point]:
    return [(record["step"], record[key]) for record in run.history if key in record]


def _epochs(runs: Sequence[Run], metric: str) -> Element:
    title = f"{_METRICS[metric]} after each epoch"
    splits = [x for x in _SPLITS if any(_scores(run, f"{x}_{metric}") for run in runs)]
    strokes = dict(zip(splits, _SPLITS.values(), strict=False))
    drawn = [
        Line(f"{run.name}, {split}", _colour(run), points, stroke)
        for split, stroke in strokes.items()
        for run in runs
        if (points := _scores(run, f"{split}_{metric}"))
    ]
    chart = charts.lines(title, drawn, percent if metric.endswith("accuracy") else number)
    keys = (tag("span", tag("i", class_=f"stroke {x}"), split) for split, x in strokes.items())
    return card(title, chart, tag("p", *keys, class_="note"))


def _bytes_bar(run: Run) -> Bar | None:
    if (each := run.facts.get("bytes_per_step")) is None:
        return None
    dense = run.facts.get("dense_bytes")
    saving = f" ({each / dense:.2%})" if dense and each != dense else ""
    return Bar(run.name, _colour(run), each * run.step, size(each * run.step) + saving)


# One run


def _section(run: Run) -> Element:
    overview, facts = run.overview, run.facts | run.overview.facts
    settings = (f"{key.replace('_', ' ')} {facts[key]}" for key in _SETTINGS if key in facts)
    fault = tag("p", overview.fault, class_="wrong") if overview.fault else None
    cards = tag("div", _last_scores(run), class_="cards")
    if overview.findings is not None:
        cards.extend(predictions.cards(overview.findings, _colour(run)))
    else:
        need = "They need a whole pass through a test or validation set."
        cards.append(card("Predictions", note(f"This run has left none. {need}")))
    if overview.filters is not None:
        cards.append(_filters(overview.filters))
    cards.append(_times(run))
    if overview.graph:
        drawing = tag("div", charts.graph(overview.graph), class_="scroll")
        cards.append(card("Workflow", drawing, note(f"{len(overview.graph)} units."), size="tall"))
    heading = tag("h2", _badge(run), id=f"run{run.number}")
    return tag("section", heading, note(" · ".join(settings)), fault, cards)


def _last_scores(run: Run) -> Element | None:
    """Every metric, of every output."""
    found: dict[str, dict[str, str]] = {}
    for key, value in run.facts.items():
        split, _, name = key.partition("_")
        if split in _SPLITS and any(key in x for x in run.history) and isinstance(value, float):
            shown = f"{value:.2%}" if name.endswith("accuracy") else f"{value:.4g}"
            found.setdefault(name.replace("_", " "), {})[split] = shown
    splits = [split for split in reversed(_SPLITS) if any(split in x for x in found.values())]
    rows = ([name, *(each.get(split, "") for split in splits)] for name, each in found.items())
    return card("Scores", table(["", *splits], rows)) if found else None


def _filters(filters: Json) -> Element:
    pictures = (picture(png, "weights") for png in filters["pictures"])
    text = f"{filters['layer']} at step {filters['step']:,}: {filters['shown']} of its "
    text += f"{filters['count']:,} outputs. Grey is zero, and lighter is more."
    if filters["is_matrix"]:
        text += " A row is an output, and a column one of the first inputs."
    layout = "matrix" if filters["is_matrix"] else "gallery small"
    return card("First-layer filters", tag("div", *pictures, class_=layout), note(text))


def _times(run: Run) -> Element:
    title, times = "Time per unit", run.profiled_times or run.overview.times
    if times is None:
        return card(title, note("Train with --profile, or fit(profile=True), to see it."))
    units, key = times["units"], "name"
    text = f"The mean of {times['steps']:,} training steps."
    if run.profiled_times is None:
        text = f"The least of {times['steps']} early steps. --profile gives steadier figures."
    if len(units) > 2 * _MOST_BARS:
        key, text = "kind", f"{text} The {len(units)} units are summed by kind."
    sums: Counter[str] = Counter()
    for unit in units:
        sums[unit[key]] += unit["ms"]
    ranked, total = sums.most_common(), sum(sums.values()) or 1
    if len(ranked) > _MOST_BARS:
        rest = ranked[_MOST_BARS - 1 :]
        ranked[_MOST_BARS - 1 :] = [(f"{len(rest)} others", sum(ms for _, ms in rest))]
    drawn = [Bar(name, _colour(run), ms, f"{ms:.3f} ms, {ms / total:.0%}") for name, ms in ranked]
    return card(title, bars(drawn), note(text))
