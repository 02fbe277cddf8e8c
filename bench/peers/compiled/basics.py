"""How the kernels are compiled, and the small routines that they share."""

import math

import numba
import numpy as np
from numpy import uint32

EPSILON = float(np.finfo(np.float64).eps)

# Sums may be reordered, and infinities keep their meaning. Without Numba's runtime (`_nrt`), a kernel
# counts no references and cannot allocate.
_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy", "_nrt": False}
_OPTIONS |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = numba.njit(**_OPTIONS)
inlined = numba.njit(**_OPTIONS, forceinline=True)


@inlined
def dot(a, b):  # a[p], b[at least p]
    result = 0.0
    for i in range(len(a)):
        result += a[i] * b[i]
    return result


@inlined
def combine(rows, weights, out):  # out[q] = rows[p, q]ᵀ·weights[p]
    for j in range(rows.shape[1]):
        result = 0.0
        for i in range(rows.shape[0]):
            result += rows[i, j] * weights[i]
        out[j] = result


@inlined
def add_row(upper, row):  # upper[p, q] becomes the top of the factor of [upper; row], and row[q] is spent
    for i in range(upper.shape[0]):
        if row[i] != 0:
            length = math.sqrt(upper[i, i] ** 2 + row[i] ** 2)
            cosine, sine = upper[i, i] / length, row[i] / length
            for j in range(i, upper.shape[1]):
                upper[i, j], row[j] = (
                    cosine * upper[i, j] + sine * row[j],
                    cosine * row[j] - sine * upper[i, j],
                )


@inlined
def _mix(left, right, bits):
    left = uint32(left + right)
    return left, uint32(uint32(uint32(right << uint32(bits)) | (right >> uint32(32 - bits))) ^ left)


@inlined
def _group(left, right, rotations, left_key, right_key):
    left, right = _mix(left, right, rotations[0])
    left, right = _mix(left, right, rotations[1])
    left, right = _mix(left, right, rotations[2])
    left, right = _mix(left, right, rotations[3])
    return uint32(left + uint32(left_key)), uint32(right + uint32(right_key))


@inlined
def threefry(key0, key1, counter0, counter1):
    """Threefry-2x32: two uint32. It has no branch, so a loop over counters is vectorised."""
    a, b = uint32(key0), uint32(key1)
    c = uint32(a ^ b ^ uint32(0x1BD11BDA))
    odd, even = (13, 15, 26, 6), (17, 29, 16, 24)
    left, right = _group(uint32(uint32(counter0) + a), uint32(uint32(counter1) + b), odd, b, c + 1)
    left, right = _group(left, right, even, c, a + 2)
    left, right = _group(left, right, odd, a, b + 3)
    left, right = _group(left, right, even, b, c + 4)
    return _group(left, right, odd, c, a + 5)
