"""The Dash application: its layout and its callbacks."""

import math
import threading
from pathlib import Path
from typing import Any

from dash import Dash, Input, Output, State, ctx, dcc, html, no_update

import iclab
from iclab._explorer import answers
from iclab._explorer.chart import chart
from iclab._explorer.controls import (
    AXES,
    CONTROLS,
    DEFAULTS,
    PRESETS,
    Slider,
    position,
    shown_value,
    state_of,
)

_READOUTS = ("icl_error", "idg_error", "scalar_error", "alignment_error", "query_gain", "effective_length")
_SLIDERS = [name for name, control in CONTROLS.items() if isinstance(control, Slider)]
_SIMULATED = ("icl_error", "icl_stderr", "idg_error", "idg_stderr")


def _control(name: str) -> Any:
    control, held = CONTROLS[name], position(name, DEFAULTS[name])
    if isinstance(control, Slider):
        slider = dcc.Slider(
            0,
            len(control.values) - 1,
            1,
            value=held,
            id=name,
            marks=None,
            updatemode="drag",
            allow_direct_input=False,
        )
        return html.Div([html.Label([control.label, html.B(id=f"{name}-value")]), slider], className="slider")
    options: Any = [{"label": AXES.get(value, value), "value": value} for value in control.values]
    menu = dcc.Dropdown(options, held, id=name, clearable=False, searchable=False)
    return html.Div([html.Label(control.label), menu], className="menu")


def _layout() -> Any:
    presets = [html.Button(name, id=f"preset-{index}") for index, name in enumerate(PRESETS)]
    readouts = [html.Div([html.Span(name), html.B(id=name)]) for name in _READOUTS]
    results = [
        html.Div([*presets, html.Button("Add simulated points", id="simulate")], className="buttons"),
        dcc.Graph(id="chart", config={"displayModeBar": False}, style={"height": "460px"}),
        html.Div(readouts, className="readouts"),
        html.Ul(id="warnings"),
        html.Pre(id="command"),
        html.Details(
            [html.Summary("Experiment file for the whole curve (iclab sweep FILE)"), html.Pre(id="file")]
        ),
        dcc.Store(id="points"),
    ]
    side = html.Aside([html.H1("iclab explore"), *map(_control, CONTROLS)])
    return html.Main([side, html.Section(results)])


def _curve_of(state: dict[str, Any]) -> dict[str, Any]:
    """What the curve depends on: all but the position on its own axis."""
    return state | {state["axis"]: None}


def _show(points: dict[str, Any] | None, *positions: Any) -> list[Any]:
    state = state_of(positions)
    result = answers.theory_at(state)
    if points and points["curve"] != _curve_of(state):
        points = None
    values = (getattr(result, name) for name in _READOUTS)
    return [
        chart(state, points),
        [html.Li(text) for text in (*result.warnings, *(points["warnings"] if points else ()))],
        answers.command(state),
        answers.sweep_file(state),
        *(f"{value:.6g}" if math.isfinite(value) else "diverges" for value in values),
        *(
            "none"
            if name == "strength" and state["kernel"] == "independent"
            else f"{shown_value(state, name):g}"
            for name in _SLIDERS
        ),
    ]


def _apply_preset(*_clicks: Any) -> list[Any]:
    preset = list(PRESETS.values())[int(str(ctx.triggered_id).removeprefix("preset-"))]
    return [position(name, preset[name]) for name in CONTROLS]


def build_app() -> Dash:
    app = Dash(
        __name__,
        title="iclab explore",
        update_title="",
        assets_folder=str(Path(__file__).with_name("assets")),
    )
    app.server.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=100_000)
    app.layout = _layout()
    busy = threading.Lock()

    def simulate(_clicks: int, *positions: Any) -> Any:
        state = state_of(positions)
        if not busy.acquire(blocking=False):  # one simulation at a time, however many tabs ask
            return no_update
        try:
            x, results = zip(*answers.simulated(state), strict=True)
        except iclab.InputError as error:
            return {"curve": _curve_of(state), "warnings": [str(error)]}
        finally:
            busy.release()
        warnings = list(dict.fromkeys(text for result in results for text in result.warnings))
        columns = {name: [getattr(result, name) for result in results] for name in _SIMULATED}
        return {"curve": _curve_of(state), "x": x, "warnings": warnings, **columns}

    texts = ["warnings", "command", "file", *_READOUTS, *(f"{name}-value" for name in _SLIDERS)]
    app.callback(
        [Output("chart", "figure"), *(Output(name, "children") for name in texts)],
        [Input("points", "data"), *(Input(name, "value") for name in CONTROLS)],
    )(_show)
    app.callback(
        [Output(name, "value") for name in CONTROLS],
        [Input(f"preset-{index}", "n_clicks") for index in range(len(PRESETS))],
        prevent_initial_call=True,
    )(_apply_preset)
    app.callback(
        Output("points", "data"),
        Input("simulate", "n_clicks"),
        *(State(name, "value") for name in CONTROLS),
        prevent_initial_call=True,
        running=[(Output("simulate", "disabled"), True, False)],
    )(simulate)
    return app
