"""The table model as defined, for one prompt and one query."""

import math

import numpy as np


def predict(table, weights, x, y, x_query):
    length, dim = x.shape
    scale = math.sqrt(np.mean(y**2))
    x, y = math.sqrt(dim) * np.vstack([x, x_query]), np.append(y / scale, 0)
    lags = np.arange(length, -1, -1)
    sizes = [math.log(length / dim), 2 / math.sqrt(length), 1]
    sign, *likenesses = np.exp(weights["sharpness"])
    cells, rows = [], []
    for i in range(length + 1):
        features, totals = [x[i], np.tanh(sign * x[i]), x[i] ** 2 - 1, x[i] * y[i]], []
        for likeness in likenesses:
            near = (i < length) / (1 + (likeness * (y[i] - y[:length])) ** 2) ** 2
            totals.append(max(1, near.sum()))
            features += [
                near @ x[:length] / totals[-1],
                near @ np.tanh(sign * x[:length]) / totals[-1],
            ]
        place = np.exp(-lags[i] / np.array([1, 4, 16, 64])) if table.positions else []
        cells.append((weights["cells"] @ features).T)
        rows.append(
            weights["rows"] @ [y[i], i < length, *sizes, *np.log(totals) / 2, *place]
        )
    cells, rows, columns = (
        np.array(cells),
        np.array(rows),
        np.tile(weights["columns"] @ sizes, (dim, 1)),
    )
    for layer in [*range(table.layers)] * table.loops:
        own = {name: array[layer] for name, array in weights.items() if "." in name}
        cells, rows, columns = _across_columns(own, cells, rows, columns)
        rows = _across_rows(
            own, cells, rows, table.heads, lags if table.positions else None
        )
    return scale * weights["readout"] @ rows[-1]


def _norm(tokens):
    return tokens / np.sqrt(1 + np.mean(tokens**2, axis=-1, keepdims=True))


def _across_columns(own, cells, rows, columns):
    """`cells[row, column, channel]`"""
    count, dim, channels = cells.shape
    for j in range(dim):
        products = [
            np.outer(cells[i, j], own["row.pool"] @ _norm(rows[i]))
            for i in range(count - 1)
        ]
        columns[j] += own["column.pool"] @ np.mean(products, axis=0).ravel()
    seen = _norm(columns)
    for j in range(dim):
        gate = np.tanh(own["column.gate"] @ seen[j] + own["column.mean"] @ seen.mean(0))
        columns[j] += own["column.down"] @ (own["column.up"] @ seen[j] * gate)
    seen = _norm(columns)
    for i in range(count):
        read = sum(
            cells[i, j] @ (own["column.read"] @ seen[j]).reshape(channels, -1)
            for j in range(dim)
        )
        rows[i] += own["row.read"] @ read / math.sqrt(dim)
        for j, cell in enumerate(cells[i]):
            gate = (
                own["cell.gate"] @ cell
                + own["cell.column"] @ seen[j]
                + own["cell.row"] @ _norm(rows[i])
            )
            cell += own["cell.down"] @ (own["cell.up"] @ cell * np.tanh(gate))
    return cells, rows, columns


def _across_rows(own, cells, rows, heads, lags):
    (count, dim, _), seen, rows = cells.shape, _norm(rows), rows.copy()
    for i in range(count):
        mixed = []
        for head in range(heads):
            of = {
                name: np.split(own[name], heads)[head]
                for name in own
                if name[-1] in "QKV"
            }
            total, weighted = (
                1.0,
                np.zeros(len(of["row.V"])),
            )  # attending to nothing has the score 0
            for k in set(range(count - 1)) - {i}:
                score = np.vdot(
                    cells[i] @ of["cell.Q"].T, cells[k] @ of["cell.K"].T
                ) / math.sqrt(dim)
                score += (of["row.Q"] @ seen[i]) @ (of["row.K"] @ seen[k])
                if lags is not None:
                    score -= own["row.distance"][head] * math.log1p(
                        abs(lags[i] - lags[k])
                    )
                total, weighted = (
                    total + math.exp(score),
                    weighted + math.exp(score) * of["row.V"] @ seen[k],
                )
            mixed.append(weighted / total)
        rows[i] += own["row.O"] @ np.concatenate(mixed)
        rows[i] += own["row.down"] @ (
            own["row.up"] @ _norm(rows[i]) * np.tanh(own["row.gate"] @ _norm(rows[i]))
        )
    return rows
