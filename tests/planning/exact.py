"""The inner minimum in 90 digits, by trying every face. Clarabel cannot resolve a set that is tangent."""

import decimal
import itertools

import numpy as np

DUST = decimal.Decimal("1e-45")
as_decimal = np.vectorize(lambda x: decimal.Decimal(float(x)), otypes=[object])


class Faces:
    """For a valid set (E, e, G), a centre and a lower factor, each taken as exactly the floats given."""

    def __init__(self, valid, center, factor):
        with decimal.localcontext(prec=90):
            equalities, sums, self.walls = map(as_decimal, valid)
            center, factor, d = as_decimal(center), as_decimal(factor), len(center)
            inverse, self.faces = _solve(factor @ factor.T, as_decimal(np.eye(d))), []
            for count in range(d - len(sums) + 1):
                for active in itertools.combinations(self.walls, count):
                    rows, target = np.vstack([equalities, *active]), np.append(sums, [0] * count)
                    if (weights := _solve(rows @ inverse @ rows.T, rows @ inverse)) is not None:
                        move = weights.T @ (target - rows @ center)
                        along = inverse - inverse @ rows.T @ weights
                        self.faces.append((center + move, sum((move @ factor) ** 2), along))
            self.distance = min(square for foot, square, _ in self.faces if self._valid(foot)).sqrt()

    def minimum(self, objective, radius):
        """inf if the region holds no valid θ."""
        with decimal.localcontext(prec=90):
            objective, values = as_decimal(objective), [np.inf]
            for foot, square, along in self.faces:
                room, direction = decimal.Decimal(float(radius)) ** 2 - square, along @ objective
                if room >= -DUST:
                    speed = objective @ direction
                    point = foot - (abs(room) / speed).sqrt() * direction if speed > DUST else foot
                    values += [float(objective @ point)] * self._valid(point)
            return min(values)

    def _valid(self, theta):
        return bool(min(self.walls @ theta) >= -DUST)


def _solve(matrix, right):
    """Gauss-Jordan for a positive semidefinite matrix. None if it is singular."""
    table = np.hstack([matrix, right])
    for i in range(len(table)):
        if table[i, i] <= DUST * matrix[i, i]:
            return None
        row = table[i] / table[i, i]
        table -= np.outer(table[:, i], row)
        table[i] = row
    return table[:, len(table) :]
