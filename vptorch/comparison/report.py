"""A comparison as a table, and as one self-contained HTML page. All text from data or configs is escaped."""

import math
from collections.abc import Iterable
from html import escape
from itertools import cycle
from typing import Any

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c564b")
SHOWN_TOKENS = 60
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem } p { color: #555; max-width: 52rem } .scroll { overflow-x: auto; margin-bottom: 1.2rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #ddd }
tr > :first-child { text-align: left }
.sentence th, .sentence td { text-align: left; font-size: 13px; padding: .1rem .4rem }
.wrong { background: #fde0d5; font-weight: 600 } .outside { color: #aaa } svg { max-width: 100%; font-size: 13px }
"""


def _metric_name(results: dict[str, Any]) -> str:
    return "F1" if results["metric"] == "f1" else "accuracy"


def _test_cells(test: dict[str, Any] | None) -> list[str]:
    """Return the difference from the first system, and its p-value."""
    if test is None:
        return ["", ""]
    return [f"{100 * test['difference']:+.2f}", "<0.001" if test["p"] < 0.001 else f"{test['p']:.3f}"]


def summary_rows(results: dict[str, Any]) -> list[list[str]]:
    """Return a heading, and a row of figures for each system."""
    metric = _metric_name(results)
    rows = [["system", metric, "vs first", "p", "set-up s", "training s", "tokens/s", "peak MB", "model MB"]]
    for system in results["systems"]:
        spread = system["spread"]
        rows.append(
            [
                system["name"],
                f"{100 * system['mean']:.2f}" + ("" if spread is None else f" ± {100 * spread:.2f}"),
                *_test_cells(system["against_first"]),
                f"{system['setup_seconds']:.1f}",
                f"{system['training_seconds']:.1f}",
                f"{system['tokens_per_second']:,.0f}",
                f"{system['peak_bytes'] / 1e6:,.0f}",
                f"{system['model_bytes'] / 1e6:.1f}",
            ]
        )
    return rows


def _table(rows: list[list[str]]) -> str:
    head = "".join(f"<th>{escape(cell)}</th>" for cell in rows[0])
    body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in rows[1:])
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>'


def _plot(results: dict[str, Any]) -> str:
    """Return an SVG plot of validation scores against the logarithm of training time, with a line per run."""
    coloured = list(zip(results["systems"], cycle(COLOURS)))
    curves = [
        (colour, [(math.log10(max(seconds, 1e-3)), 100 * score) for seconds, score in run["curve"]])
        for system, colour in coloured
        for run in system["runs"]
        if run["curve"]
    ]
    if not curves:
        return "<p>There was no validation data, so there are no curves.</p>"
    times, scores = zip(*(point for _, curve in curves for point in curve), strict=True)
    left, right = math.floor(min(times)), math.floor(max(times)) + 1
    finals = [curve[-1][1] for _, curve in curves]
    lowest = max(min(scores), min(finals) - 2 * (max(scores) - min(finals)) - 2)  # the first epochs may fall off
    step = next(step for step in (0.5, 1, 2, 5, 10, 20) if (max(scores) - lowest) / step <= 7)
    bottom, top = step * math.floor(lowest / step), min(100, step * (math.floor(max(scores) / step) + 1))
    bottom = min(bottom, top - step)

    def x(time: float) -> float:
        return round(60 + 600 * (time - left) / (right - left), 1)

    def y(score: float) -> float:
        return round(320 - 300 * (score - bottom) / (top - bottom), 1)

    parts = ['<clipPath id="plot"><rect x="50" y="10" width="620" height="314"/></clipPath>']
    for power in range(left, right + 1):
        parts.append(f'<path d="M{x(power)} 20V320" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{x(power)}" y="340" text-anchor="middle">{10.0**power:g}</text>')
    for score in (bottom + step * line for line in range(round((top - bottom) / step) + 1)):
        parts.append(f'<path d="M60 {y(score)}H660" stroke="#e4e4e4"/>')
        parts.append(f'<text x="52" y="{y(score) + 4}" text-anchor="end">{score:g}</text>')
    for colour, curve in curves:
        points = " ".join(f"{x(time)},{y(score)}" for time, score in curve)
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.6" clip-path="url(#plot)"/>'
        )
        parts.append(f'<circle cx="{x(curve[-1][0])}" cy="{y(curve[-1][1])}" r="3" fill="{colour}"/>')
    for number, (system, colour) in enumerate(coloured):
        parts.append(
            f'<text x="680" y="{32 + 22 * number}"><tspan fill="{colour}">■</tspan> {escape(system["name"])}</text>'
        )
    parts.append('<text x="360" y="364" text-anchor="middle">seconds of training</text>')
    title = f"validation {_metric_name(results)}"
    parts.append(f'<text transform="translate(14 170) rotate(-90)" text-anchor="middle">{title}</text>')
    return f'<svg viewBox="0 0 960 372" width="960" role="img" aria-label="Score against time">{"".join(parts)}</svg>'


def _tag_cell(tag: str, gold: str) -> str:
    style = ""
    if tag != gold:
        style = "wrong"
    elif tag == "O":
        style = "outside"
    return f'<td class="{style}">{escape(tag)}</td>'


def _sentence(example: dict[str, Any]) -> str:
    """Return a table of a sentence's words, its gold tags and each system's tags."""
    gold, predicted = example["gold"], example["predicted"]
    differs = next(place for place, tags in enumerate(zip(*predicted.values(), strict=True)) if len(set(tags)) > 1)
    first = max(0, differs - 6)  # so that the difference shows without scrolling
    shown = slice(first, first + SHOWN_TOKENS)

    def row(name: str, tags: Iterable[str]) -> str:
        return f"<tr><td>{escape(name)}</td>{''.join(map(_tag_cell, tags, gold[shown]))}</tr>"

    words = "".join(f"<th>{escape(word)}</th>" for word in example["words"][shown])
    rows = row("gold", gold[shown]) + "".join(row(name, tags[shown]) for name, tags in predicted.items())
    heading = f"sentence {example['sentence']}"
    if first:
        heading += " …"
    return f'<div class="scroll"><table class="sentence"><tr><th>{heading}</th>{words}</tr>{rows}</table></div>'


def html_report(results: dict[str, Any]) -> str:
    """Return the page for the result of `summarise`."""
    systems, name = results["systems"], _metric_name(results)
    kinds = sorted({kind for system in systems for kind in system["types"]})
    by_type = [["type", *(system["name"] for system in systems)]]
    by_type += [
        [kind or "span", *(f"{100 * system['types'].get(kind, 0):.2f}" for system in systems)] for kind in kinds
    ]
    return f"""<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>vptorch comparison</title><style>{STYLE}</style>
<h1>Comparison on {results["sentences"]:,} {results["split"]} sentences</h1>
{_table(summary_rows(results))}
<p>{name} is the mean of {len(systems[0]["runs"])} seed(s), ± their standard deviation. p is two-sided, from a paired
bootstrap over sentences; it does not cover variation between seeds. Set-up is the longest time before a first step, and
includes an encoder's vectors only for the system that first computed them. The other costs are medians; training time
leaves out validation, and peak memory is the whole process's, on the host.</p>
<h2>{name} against time</h2>
{_plot(results)}
{"<h2>F1 by type</h2>" + _table(by_type) if kinds else ""}
<h2>Where the systems disagree</h2>
<p>With the first seed, they disagree on {results["disagreeing_sentences"]:,} sentence(s), of which
{len(results["disagreements"])} are shown. Wrong tags are shaded.</p>
{"".join(map(_sentence, results["disagreements"]))}
</html>
"""
