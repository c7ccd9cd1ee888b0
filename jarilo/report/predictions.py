"""The cards that show what a net makes of its samples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from jarilo.report import charts
from jarilo.report.markup import card, note, picture, shortened, table, tag
from jarilo.report.overview import Json

# With more classes, the matrix has those that are confused most.
_MOST_CLASSES = 20
_LONGEST_NAME = 13


def cards(findings: Json, colour: str) -> Iterator[Element]:
    source = f"From the {findings['split']} set, at step {findings['step']:,}."
    if "reconstructions" in findings:
        yield _reconstructions(findings["reconstructions"], source)
        return
    if "classes" in findings:
        yield _confusion(findings["classes"], findings["confusion"], source)
    else:
        title, dots = "Predictions against targets", charts.Line("", colour, findings["points"])
        shown = f" {len(dots.points)} samples"
        shown += "." if findings["width"] == 1 else f", each by one of {findings['width']} targets."
        chart = charts.scatter(title, dots, findings["target"], "prediction")
        yield card(title, chart, note(source + shown))
    yield _worst(findings)


def _reconstructions(samples: Sequence[Json], source: str) -> Element:
    columns = (tag("div", *(picture(png, name) for name, png in x.items())) for x in samples)
    order = note(f"From above: {', '.join(samples[0])}. {source}")
    return card("Reconstructions", tag("div", *columns, class_="gallery"), order, size="double")


def _confusion(names: Sequence[str], cells: Sequence[Sequence[int]], source: str) -> Element:
    totals: Counter[int] = Counter()
    errors: Counter[tuple[int, int]] = Counter()
    for truth, guess, count in cells:
        totals[truth] += count
        errors[truth, guess] += count * (truth != guess)
    shown, text = list(range(len(names))), f"Rows are true classes, columns predicted. {source}"
    if len(names) > _MOST_CLASSES:
        ranked = dict.fromkeys([*(x for pair, _ in errors.most_common() for x in pair), *shown])
        shown = sorted(list(ranked)[:_MOST_CLASSES])
        text += f" These are the {len(shown)} most confused of {len(names):,} classes."
    counts = {(truth, guess): count for truth, guess, count in cells}

    def heading(label: int) -> Element:
        return tag("th", tag("span", shortened(names[label], _LONGEST_NAME)), title=names[label])

    def cell(truth: int, guess: int) -> Element:
        if not (count := counts.get((truth, guess))):
            return tag("td")
        hint = f"{names[truth]} taken for {names[guess]}: {count:,} of {totals[truth]:,}"
        colour = "47 126 216" if truth == guess else "224 73 47"
        shade = f"background:rgb({colour} / {0.04 + 0.6 * (count / totals[truth]) ** 0.5:.2f})"
        return tag("td", str(count), title=hint, style=shade)

    rows = (tag("tr", heading(truth), *(cell(truth, x) for x in shown)) for truth in shown)
    matrix = tag("table", tag("tr", tag("th"), *map(heading, shown)), *rows, class_="confusion")
    return card("Confusion matrix", tag("div", matrix, class_="scroll"), note(text))


def _worst(findings: Json) -> Element:
    title, worst, names = "Worst mistakes", findings["mistakes"], findings.get("classes")
    if not worst:
        return card(title, note("There are none."))

    def answer(wrong: Json) -> list[str]:
        truth, guess, badness = (wrong[key] for key in ("truth", "guess", "badness"))
        if names is None:
            pair = (charts.closely(value, abs(truth - guess)) for value in (truth, guess))
            return [*pair, charts.number(badness)]
        return [names[int(truth)], names[int(guess)], f"{badness:.0%}"]

    measure = "RMS error" if names is None else "confidence"
    if "columns" not in findings:
        gallery = tag("div", class_="gallery")
        for wrong in worst:
            (truth, guess, badness), sample = answer(wrong), f"sample {wrong['index']:.0f}"
            caption = tag("span", truth), tag("span", f"{guess} ({badness})", class_="wrong")
            gallery.append(tag("div", picture(wrong["picture"], sample), *caption, title=sample))
        return card(title, gallery, note(f"The truth, then the prediction and its {measure}."))
    columns, count = findings["columns"], findings["all_columns"]
    rows = ([f"{x['index']:.0f}", *answer(x), *x["cells"]] for x in worst)
    shown = table(["sample", "truth", "prediction", measure, *columns], rows)
    rest = note(f"The first {len(columns)} of {count:,} inputs.") if count > len(columns) else None
    return card(title, shown, rest, size="double")
