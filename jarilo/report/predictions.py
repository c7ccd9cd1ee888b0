"""The cards that show what a net makes of its samples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from jarilo.report import charts
from jarilo.report.markup import card, note, picture, shortened, svg, table, tag
from jarilo.workflows.overview.contents import Json

# With more classes, the matrix has those that are confused most.
_MOST_CLASSES = 20
_SIDE, _LETTER, _LONGEST_NAME = 360, 7.2, 13


def cards(findings: Json, style: str) -> Iterator[Element]:
    source = f"From the {findings['split']} set, at step {findings['step']:,}."
    if "reconstructions" in findings:
        yield _reconstructions(findings["reconstructions"], source)
        return
    if "classes" in findings:
        yield _confusion(findings["classes"], findings["confusion"], source)
    else:
        title, dots = "Predictions against targets", charts.Line("", style, findings["points"])
        shown = f" {len(dots.points)} samples"
        shown += "." if findings["width"] == 1 else f", each by one of {findings['width']} targets."
        chart = charts.scatter(title, dots, findings["target"], "prediction")
        yield card(title, chart, note(source + shown))
    yield _mistakes(findings)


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
    places = {label: place for place, label in enumerate(shown)}
    labels = [shortened(names[label], _LONGEST_NAME) for label in shown]
    margin = 8 + _LETTER * max(map(len, labels))
    side = min((_SIDE - margin) / len(shown), 60)
    height = margin + side * len(shown)
    matrix = svg(_SIDE, round(height + 1), "Confusion matrix")
    square = {"width": height - margin, "height": height - margin}
    matrix.append(tag("rect", x=margin, y=margin, **square, class_="rule"))
    for place, (label, short) in enumerate(zip(shown, labels, strict=True)):
        middle = margin + side * (place + 0.5) + 4
        turn = f"rotate(-90 {middle:.1f} {margin - 5:.1f})" if len(short) > 2 else ""
        top = {"transform": turn} if turn else {"text_anchor": "middle", "dx": "-4"}
        left = {"x": margin - 5, "y": middle}
        matrix.append(tag("text", tag("title", names[label]), short, **left, text_anchor="end"))
        matrix.append(tag("text", tag("title", names[label]), short, x=middle, y=margin - 5, **top))
    for truth, guess, count in cells:
        if truth in places and guess in places:
            hint = f"{names[truth]} taken for {names[guess]}: {count:,} of {totals[truth]:,}"
            corner = margin + side * places[guess], margin + side * places[truth]
            cell = _cell(corner, side, count, count / totals[truth], hint)
            cell.set("class", "hit" if truth == guess else "miss")
            matrix.append(cell)
    return card("Confusion matrix", matrix, note(text))


def _cell(corner: charts.Point, side: float, count: int, share: float, hint: str) -> Element:
    (x, y), font = corner, min(11, 1.5 * side / len(str(count)), 0.6 * side)
    return tag(
        "g",
        tag("title", hint),
        tag("rect", x=x, y=y, width=side, height=side, opacity=0.04 + 0.6 * share**0.5),
        tag("text", str(count), x=x + side / 2, y=y + side / 2 + 0.36 * font, font_size=font),
    )


def _mistakes(findings: Json) -> Element:
    title, mistakes, names = "Worst mistakes", findings["mistakes"], findings.get("classes")
    if not mistakes:
        return card(title, note("There are none."))

    def verdict(mistake: Json) -> list[str]:
        truth, guess, badness = (mistake[key] for key in ("truth", "guess", "badness"))
        if names is None:
            pair = (charts.closely(value, abs(truth - guess)) for value in (truth, guess))
            return [*pair, charts.number(badness)]
        return [names[int(truth)], names[int(guess)], f"{badness:.0%}"]

    measure = "RMS error" if names is None else "confidence"
    if "columns" not in findings:
        gallery = tag("div", class_="gallery")
        for mistake in mistakes:
            (truth, guess, badness), sample = verdict(mistake), f"sample {mistake['index']:.0f}"
            caption = tag("span", truth), tag("span", f"{guess} ({badness})", class_="wrong")
            gallery.append(tag("div", picture(mistake["picture"], sample), *caption, title=sample))
        return card(title, gallery, note(f"The truth, then the prediction and its {measure}."))
    columns, count = findings["columns"], findings["all_columns"]
    rows = ([f"{x['index']:.0f}", *verdict(x), *x["cells"]] for x in mistakes)
    shown = table(["sample", "truth", "prediction", measure, *columns], rows)
    rest = note(f"The first {len(columns)} of {count:,} inputs.") if count > len(columns) else None
    return card(title, shown, rest, size="double")
