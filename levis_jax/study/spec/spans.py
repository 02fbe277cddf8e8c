"""Grids that are given by their ends."""

import decimal
import math
from typing import Any

import numpy as np

from levis_jax.study.spelling import match

KEYS = ("from", "to", "points", "step", "scale")
MOST_POINTS = 10_000
_FORMS = 'Write { from = 0, to = 1, step = 0.25 }, or { from = 0.01, to = 1, points = 5, scale = "log" }.'


def expanded(span: dict[str, Any]) -> list[int | float]:
    """The values, ends included. They have 12 digits, so that a 0.3 among them is the 0.3 that one types."""
    if "from" not in span or "to" not in span or ("points" in span) == ("step" in span):
        raise ValueError(f"a range needs from and to, and either points or step. {_FORMS}")
    for key, value in span.items():
        if key != "scale" and not (type(value) in (int, float) and math.isfinite(value)):
            raise ValueError(f"{key} must be a finite number, not {value!r}.")
    first, last = span["from"], span["to"]
    scale = match(str(span.get("scale", "linear")), ("linear", "log", "logarithmic"), "scale")
    if scale != "linear" and ("step" in span or min(first, last) <= 0):
        raise ValueError(f"a log range needs points, and ends above 0. {_FORMS}")
    start, stop = decimal.Decimal(str(first)), decimal.Decimal(str(last))
    if "step" in span:
        if span["step"] == 0 or (steps := (stop - start) / decimal.Decimal(str(span["step"]))) < 0:
            raise ValueError(f"steps of {span['step']} never lead from {first} to {last}.")
        count, stride = int(steps) + 1, decimal.Decimal(str(span["step"]))
    else:
        if (count := span["points"]) != int(count) or count < 2:
            raise ValueError(f"points must be a whole number of at least 2, not {count}.")
        stride = (stop - start) / (int(count) - 1)
    if count > MOST_POINTS:
        raise ValueError(f"the range has {count:,.0f} values, and the limit is {MOST_POINTS:,}.")
    if scale == "linear":
        exact = [round(float(start + stride * place), 15 - stride.adjusted()) for place in range(int(count))]
    else:
        exact = np.geomspace(first, last, int(count)).tolist()
    values = [x if x.is_integer() else float(f"{x:.12g}") for x in exact]
    whole = isinstance(first, int) and isinstance(last, int) and all(x.is_integer() for x in values)
    return [int(x) if whole else x for x in values]
