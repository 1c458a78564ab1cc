"""The page's chart, as a Plotly figure in plain dictionaries."""

import math
from statistics import median
from typing import Any

from iclab._explorer import answers
from iclab._explorer.controls import AXES, State, shown_value

_LINES = {
    "icl_error": ("ICL error", "#0072B2", "solid", 3),
    "idg_error": ("IDG error", "#D55E00", "solid", 3),
    "scalar_error": ("scalar part", "#009E73", "dot", 2),
    "alignment_error": ("alignment part", "#CC79A7", "dot", 2),
    "query_gain": ("query gain", "#E69F00", "dash", 2),
}
_LOG_TICKS = [float(f"{digit}e{exponent}") for exponent in range(-3, 3) for digit in (1, 2, 5)]


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def chart(state: State, points: dict[str, list[float]] | None) -> dict[str, Any]:
    """The theory along the axis, with the effective length below it and any simulated `points`."""
    (x, results), axis = answers.curve(state), state["axis"]
    traces: list[dict[str, Any]] = []
    for key, (name, colour, dash, width) in _LINES.items():
        y = [_finite(getattr(result, key)) for result in results]
        if any(y):
            line = {"color": colour, "dash": dash, "width": width}
            traces.append({"x": x, "y": y, "name": name, "mode": "lines", "line": line})
        if points and key in points:
            bars = {"array": points[key.replace("error", "stderr")], "color": colour}
            marker = {"color": colour, "size": 8}
            traces.append(
                {
                    "x": points["x"],
                    "y": points[key],
                    "error_y": bars,
                    "name": f"simulated {name}",
                    "mode": "markers",
                    "marker": marker,
                }
            )
    lengths = [result.effective_length for result in results]
    traces.append(
        {
            "x": x,
            "y": lengths,
            "name": "effective length",
            "yaxis": "y2",
            "mode": "lines",
            "line": {"color": "#444"},
            "showlegend": False,
        }
    )

    here, logarithmic = shown_value(state, axis), axis != "strength"
    mark = {
        "type": "line",
        "x0": here,
        "x1": here,
        "yref": "paper",
        "y0": 0,
        "y1": 1,
        "line": {"color": "#999", "width": 1},
    }
    errors = [result.icl_error for result in results]
    ceiling = 6 * median(errors)  # keeps the interpolation peak from flattening the rest
    top = {"range": [0, ceiling]} if axis == "tau" and max(errors) > ceiling else {}
    layout = {
        "xaxis": {
            "title": {"text": AXES[axis]},
            "type": "log" if logarithmic else "linear",
            "anchor": "y2",
            "tickvals": _LOG_TICKS if logarithmic else None,
        },
        "yaxis": {"title": {"text": "mean squared error"}, "domain": [0.27, 1], "rangemode": "tozero", **top},
        "yaxis2": {"title": {"text": "effective length"}, "domain": [0, 0.21], "rangemode": "tozero"},
        "shapes": [mark] if here > 0 or not logarithmic else [],
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom"},
        "margin": {"l": 70, "r": 10, "t": 40, "b": 50},
        "hovermode": "x unified",
    }
    return {"data": traces, "layout": layout}
