"""Segments and the pseudo-inverse, as `co_nystrom.modules.nystrom.landmarks` defines them."""

import math

from co_nystrom.kernels.dense import matvec, vecmat
from co_nystrom.kernels.jit import Array, piece
from co_nystrom.kernels.rows import fill, softmax


@piece
def segments_complete(tokens: int, n: int, m: int) -> int:
    size, longer, within = n // m, n % m, tokens % n
    return tokens // n * m + max(within // (size + 1), (within - longer) // size)


@piece
def _affine_product(out: Array, a: Array, b: Array, scale: float, diagonal: float) -> None:
    """out = diagonal·I + scale·a @ b, on the leading `len(out)` rows and columns."""
    used = len(out)
    for i in range(used):
        vecmat(out[i], a[i][:used], b)
        for j in range(used):
            out[i, j] *= scale
        out[i, i] += diagonal


@piece
def link(
    z: Array, query_landmarks: Array, key_landmarks: Array, used: int, iterations: int, work: Array
) -> None:
    """z = pinv(softmax(s·Q̃·K̃ᵀ)) over the first `used` landmarks. `work` is `(4, m, m)`."""
    a, az, p, r = work[0], work[1], work[2], work[3]
    for i in range(len(z)):
        fill(z[i], 0.0)
    scale = 1 / math.sqrt(key_landmarks.shape[1])
    for i in range(used):
        matvec(a[i][:used], key_landmarks, query_landmarks[i], scale)
        softmax(a[i][:used])

    norm = 0.0  # ‖A‖₁, while ‖A‖∞ is 1 after a softmax
    for j in range(used):
        column = 0.0
        for i in range(used):
            column += a[i, j]
        norm = max(norm, column)
    for i in range(used):
        for j in range(used):
            z[j, i] = a[i, j] / norm

    for _ in range(iterations):
        _affine_product(az[:used], a, z, 1.0, 0.0)
        for i in range(used):
            for j in range(len(z)):
                p[i, j] = (7.0 if i == j else 0.0) - az[i, j]
        _affine_product(r[:used], az, p, -1.0, 15.0)
        _affine_product(p[:used], az, r, -1.0, 13.0)
        _affine_product(r[:used], z, p, 0.25, 0.0)
        for i in range(used):
            for j in range(used):
                z[i, j] = r[i, j]
