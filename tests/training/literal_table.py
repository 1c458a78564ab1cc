"""The table model as it is defined, for one prompt and one query."""

import math

import numpy as np


def predict(table, weights, x, y, x_query):
    """Return the mean, and the log variance too if the weights have one."""
    length, dim = x.shape
    has_variance = "variance" in weights
    prior_square = 0.1 if has_variance else 0
    scale = math.sqrt((np.sum(y**2) + prior_square) / length)
    x = math.sqrt(dim) * np.vstack([x, x_query])
    y = np.append(y / scale, 0)
    cells, rows, columns = _embedded(table, weights, x, y)
    if has_variance:
        rows += weights["label_size"] * math.log(scale)

    for layer in [*range(table.layers)] * table.loops:
        own = {name: array[layer] for name, array in weights.items() if "." in name}
        cells, rows, columns = _across_columns(own, cells, rows, columns)
        cells, rows = _across_rows(table, own, x, cells, rows)
    mean = scale * weights["readout"] @ rows[-1]
    if not has_variance:
        return mean
    log_variance = weights["variance"] @ rows[-1] + weights["variance_bias"][0]
    return mean, log_variance + 2 * math.log(scale)


def _embedded(table, weights, x, y):
    """Return `cells[row, column, channel]`, the rows and the columns."""
    length = len(y) - 1
    dim = x.shape[1]
    sizes = [math.log(length / dim), 2 / math.sqrt(length), 1]
    sign, *likenesses = np.exp(weights["sharpness"])
    cells = []
    rows = []
    for i in range(length + 1):
        features = [x[i], np.tanh(sign * x[i]), x[i] ** 2 - 1, x[i] * y[i]]
        row = [y[i], i < length, *sizes]
        for likeness in likenesses:
            near = (i < length) / (1 + (likeness * (y[i] - y[:length])) ** 2) ** 2
            total = max(1, near.sum())
            features.append(near @ x[:length] / total)
            features.append(near @ np.tanh(sign * x[:length]) / total)
            row.append(math.log(total) / 2)
        if table.positions:
            row += list(np.exp(-(length - i) / np.array([1, 4, 16, 64])))
        cells.append((weights["cells"] @ features).T)
        rows.append(weights["rows"] @ row)
    columns = np.tile(weights["columns"] @ sizes, (dim, 1))
    return np.array(cells), np.array(rows), columns


def _norm(tokens):
    return tokens / np.sqrt(1 + np.mean(tokens**2, axis=-1, keepdims=True))


def _across_columns(own, cells, rows, columns):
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


def _across_rows(table, own, x, cells, rows):
    dim = x.shape[1]
    new_cells = cells.copy()
    new_rows = rows.copy()
    for i in range(len(rows)):
        heads = [_head(table, own, x, cells, rows, i, h) for h in range(table.heads)]
        mixed, offsets, squares = map(np.concatenate, zip(*heads, strict=True))
        new_rows[i] += own["row.O"] @ mixed
        if table.distances:
            new_cells[i] += (own["cell.offsets"] @ offsets).T
            moments = np.append(offsets.sum(1) / math.sqrt(dim), squares)
            new_rows[i] += own["row.moments"] @ moments
        seen = _norm(new_rows[i])
        hidden = own["row.up"] @ seen * np.tanh(own["row.gate"] @ seen)
        new_rows[i] += own["row.down"] @ hidden
    return new_cells, new_rows


def _head(table, own, x, cells, rows, i, head):
    """Return row i's mean value, and the means of three values times offsets."""
    count, dim = x.shape
    seen = _norm(rows)
    of = {}
    for name in ("cell.Q", "cell.K", "row.Q", "row.K", "row.V"):
        of[name] = np.split(own[name], table.heads)[head]

    total = 1.0  # Attending to nothing has the score 0.
    mixed = np.zeros(len(of["row.V"]))
    offsets = np.zeros((3, dim))
    squares = np.zeros(3)
    for k in set(range(count - 1)) - {i}:
        score = np.vdot(cells[i] @ of["cell.Q"].T, cells[k] @ of["cell.K"].T)
        score /= math.sqrt(dim)
        score += (of["row.Q"] @ seen[i]) @ (of["row.K"] @ seen[k])
        if table.positions:
            score -= own["row.distance"][head] * math.log1p(abs(i - k))
        offset = np.zeros(dim)
        if table.distances:
            focus = own["row.sharpness"][head] / dim + own["row.focus"][head] @ seen[i]
            offset = math.exp(focus / 2) * (x[k] - x[i])
            score -= np.mean((offset - cells[i] @ own["cell.shift"][head]) ** 2)
        odds = math.exp(score)
        value = of["row.V"] @ seen[k]
        weighed = np.append(value[-2:], 1)
        total += odds
        mixed += odds * value
        offsets += odds * np.outer(weighed, offset)
        squares += odds * weighed * np.mean(offset**2)
    return mixed / total, offsets / total, squares / total
