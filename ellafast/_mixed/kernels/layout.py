"""How the self-tuning kernels' arguments are laid out."""

from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, inline_kernel
from ..._jit.workspace import cut
from ..._linalg.dense import triangle
from ..._store.rows import Extents

GAUSSIAN, LOGISTIC, COUNTS = range(3)
MIN_NOISE = 1e-10  # of the standardised target's variance
CONSTANT = 1e-15  # a column whose spread is under this fraction of its mean varies by rounding alone

# The prior's scalars. A task's log noise is N(log TYPICAL, 2 / TRUST), and τ = (noise / TYPICAL) ** COUPLING.
FAMILY, POSITIVE, TYPICAL, TRUST, COUPLING, POOLED_DOF = range(6)
SCALARS = 6

# The scalars; the centre and scale of (x, y); ψ; m and then L, a component a row; and the covariance of
# m + Ls at a known code, or an empty matrix.
Prior = tuple[VectorIn, VectorIn, VectorIn, VectorIn, MatrixIn, MatrixIn]

# Raw moments, stored rows and their extents, and stand-ins for rows that were not kept. All but the
# first may be empty.
Data = tuple[Matrix, Matrix, Extents, Matrix]

# A task's state in calibration: four scalars and then θ, where its likelihood is expanded. BLUR is the
# posterior variance of a logistic score, averaged over the rows. STUCK is 1 if many rows all have the same y.
RSS, DOF, BLUR, STUCK = range(4)
THETA = 4

# A task's terms, which are all that prediction and A and b need: three scalars and then `open_terms`.
NOISE, TAU, FREEDOM = range(3)


def terms_width(d: int, k: int) -> int:
    return 3 + d * (d + 3) // 2 + (k + 1) * (k + 4) // 2


def curvature_columns(d: int) -> slice:
    return slice(3 + d, 3 + d * (d + 3) // 2)


def code_columns(d: int, k: int) -> tuple[list[int], list[int]]:
    """Where the terms hold s, and its variances."""
    code = curvature_columns(d).stop
    return [code + i for i in range(1, k + 1)], [code + k + (i + 1) * (i + 2) // 2 for i in range(1, k + 1)]


def stand_in_width(features: int) -> int:
    return 1 + 2 * features + (features + 1) * (features + 4) // 2


@inline_kernel
def open_terms(terms: Vector, d: int, k: int) -> tuple[Vector, Vector, Vector, Vector]:
    """g and packed D; the code with a 1 in front for m, and its packed covariance."""
    g, terms = cut(terms[3:], d)
    D, terms = cut(terms, triangle(d))
    code, terms = cut(terms, k + 1)
    return g, D, code, terms


@inline_kernel
def open_stand_in(stand_in: Vector, p: int) -> tuple[Vector, Vector, Vector, Vector]:
    """After a leading Pearson sum: the centre and scale in which it was made, h and packed H."""
    centre, stand_in = cut(stand_in[1:], p)
    scale, stand_in = cut(stand_in, p)
    h, stand_in = cut(stand_in, p + 1)
    return centre, scale, h, stand_in
