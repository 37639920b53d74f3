"""The data behind a Matplotlib figure."""

import math
import re
from typing import Any

import numpy
from matplotlib import category, collections, container, dates, patches

Chart = dict[str, Any]

MAX_POINTS = 100_000
UNIT = re.compile(r"\s[(\[]([^()\[\]]+)[)\]]\s*$")


def describe_figure(figure: Any) -> Chart:
    charts = [describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure.get_suptitle() or None
    if len(charts) == 1:
        return charts[0] | {"title": charts[0]["title"] or title}
    return {"type": "superchart", "title": title, "elements": charts}


def describe_axes(axes: Any) -> Chart:
    title = {"title": axes.get_title() or None}
    if wedges := [patch for patch in axes.patches if isinstance(patch, patches.Wedge)]:
        slices = [{"label": w.get_label(), "angle": round(float(abs(w.theta2 - w.theta1)), 4), "radius": number(w.r)} for w in wedges]
        return title | {"type": "pie", "elements": slices}
    if bars := bar_elements(axes):
        return title | axis_labels(axes) | {"type": "bar", "elements": bars}
    if boxes := box_elements(axes):
        return title | axis_labels(axes) | {"type": "box_and_whisker", "elements": boxes}
    lines = [(line, line.get_xydata()) for line in axes.lines if len(line.get_xydata())]
    dots = [(dot, dot.get_offsets()) for dot in axes.collections if isinstance(dot, collections.PathCollection)]
    series = lines + dots
    if not series or sum(len(points) for _, points in series) > MAX_POINTS:
        return title | {"type": "unknown", "elements": []}
    joined = any(line.get_linestyle() != "None" for line, _ in lines)
    x_scale, y_scale = scale_of(axes.xaxis), scale_of(axes.yaxis)
    elements = [
        {
            "label": label_of(artist, f"Series {i}"),
            "points": [[coordinate(x, x_scale), coordinate(y, y_scale)] for x, y in numpy.ma.filled(points, numpy.nan)],
        }
        for i, (artist, points) in enumerate(series)
    ]
    chart = title | axis_labels(axes) | {"type": "line" if joined else "scatter", "elements": elements}
    for name, axis, scale in (("x", axes.xaxis, x_scale), ("y", axes.yaxis, y_scale)):
        chart[f"{name}_scale"] = scale
        chart[f"{name}_ticks"] = [coordinate(tick, scale) for tick in axis.get_majorticklocs()]
        chart[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    return chart


def number(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def coordinate(value: float, scale: str) -> str | float | None:
    if scale == "datetime" and math.isfinite(value):
        return str(dates.num2date(value).isoformat())
    return number(value)


def label_of(artist: Any, default: str) -> str:
    """Matplotlib begins the labels that it made up with an underscore."""
    label = str(artist.get_label() or "_")
    return default if label.startswith("_") else label


def axis_labels(axes: Any) -> Chart:
    labels: Chart = {}
    for name, label in (("x", axes.get_xlabel()), ("y", axes.get_ylabel())):
        unit = UNIT.search(label)
        labels |= {f"{name}_label": label or None, f"{name}_unit": unit[1] if unit else None}
    return labels


def scale_of(axis: Any) -> str:
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        return "datetime"
    if isinstance(axis.get_major_locator(), category.StrCategoryLocator):
        return "categorical"
    return str(axis.get_scale())


def names_at(axis: Any, positions: list[float]) -> list[str]:
    """Names each position after its category, or after itself on an axis of numbers."""
    ticks = dict(zip(axis.get_majorticklocs(), (label.get_text() for label in axis.get_ticklabels()), strict=False))
    named = type(axis.get_major_locator()).__name__ in ("StrCategoryLocator", "FixedLocator")
    if named and ticks:
        return [ticks[min(ticks, key=lambda tick, at=position: abs(tick - at))] for position in positions]  # type: ignore[misc]
    if scale_of(axis) == "datetime":
        return [str(coordinate(position, "datetime")) for position in positions]
    return [f"{position:g}" for position in positions]


def bar_elements(axes: Any) -> list[Chart]:
    elements = []
    for i, group in enumerate(c for c in axes.containers if isinstance(c, container.BarContainer)):
        upright = group.orientation != "horizontal"
        names = names_at(axes.xaxis if upright else axes.yaxis, [bar.get_center()[0 if upright else 1] for bar in group])
        for name, bar in zip(names, group, strict=True):
            value = bar.get_height() if upright else bar.get_width()
            elements.append({"label": name, "value": number(value), "group": label_of(group, f"Group {i}")})
    return elements


def box_elements(axes: Any) -> list[Chart]:
    """A box plot keeps no data, so this reads it from the lines: two whiskers, two caps, a median and the outliers."""
    lines = [line for line in axes.lines if not (len(line.get_xydata()) == 5 and line.get_linestyle() != "None")]
    if not lines or len(lines) % 6:
        return []
    elements = []
    for start in range(0, len(lines), 6):
        low, high, *strokes, outliers = (line.get_xydata() for line in lines[start : start + 6])
        if any(len(stroke) != 2 for stroke in (low, high, *strokes)) or lines[start + 5].get_linestyle() != "None":
            return []
        across = 0 if low[0][0] == low[1][0] == high[0][0] == high[1][0] else 1
        along = 1 - across
        elements.append(
            {
                "label": names_at(axes.yaxis if across else axes.xaxis, [low[0][across]])[0],
                "min": number(low[1][along]),
                "first_quartile": number(low[0][along]),
                "median": number(strokes[2][0][along]),
                "third_quartile": number(high[0][along]),
                "max": number(high[1][along]),
                "outliers": [number(point[along]) for point in outliers],
            }
        )
    return elements
