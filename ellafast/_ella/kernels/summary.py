"""A task's summary (θ, D), read from its record."""

import math

from ..._jit.interrupt import CHECK_EVERY, check_interrupt
from ..._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from ..._jit.simd import LANES, load, load_first, store, store_first
from ..._jit.workspace import flat, take, take_matrix
from ..._linalg.dense import add_scaled, copy, dot, largest, multiply_packed, padded, triangle
from ..._linalg.factor import SINGULAR_PIVOT, factor_packed, solve_factored
from ..._runtime.status import NO_UNIQUE_FIT, NOT_FINITE, NOT_SEMIDEFINITE, OK
from ..._store.records import GIVEN, KIND, MOMENTS, WEIGHT, fields
from .state import D_SIZE, FEATURES, RIDGE


@kernel
def quadratic(record: Vector, settings: VectorIn, D: Vector, g: Vector) -> None:
    """The task as packed D and g = Dθ. From moments, neither needs θ."""
    p, d = int(settings[FEATURES]), len(g)
    if record[KIND] != MOMENTS:
        theta, stored = fields(record, p, d)
        copy(stored, D)
        multiply_packed(stored, theta, g)
        return
    mean, covariance = fields(record, p, p + 1)
    for a in range(p):
        at, whole = triangle(a), a & -LANES
        for b in range(0, whole, LANES):
            store(D, at + b, 0.5 * (load(covariance, at + b) + mean[a] * load(mean, b)))
        moment = load_first(covariance, at + whole, a + 1 - whole) + mean[a] * load_first(mean, whole, a + 1 - whole)
        store_first(D, at + whole, 0.5 * moment, a + 1 - whole)
        g[a] = 0.5 * (covariance[triangle(p) + a] + mean[a] * mean[p])
    if d > p:
        for a in range(p):
            D[triangle(p) + a] = 0.5 * mean[a]
        D[triangle(p) + p], g[p] = 0.5, 0.5 * mean[p]
    for a in range(d):
        D[triangle(a) + a] += 0.5 * settings[RIDGE]


@kernel
def single_task_fit(record: Vector, settings: VectorIn, theta: Vector, work: Vector) -> int:
    """Set θ. With NO_UNIQUE_FIT it is still one of the best fits."""
    d = len(theta)
    if record[KIND] != MOMENTS:
        copy(fields(record, int(settings[FEATURES]), d)[0], theta)
        return OK
    D, work = take(work, triangle(d))
    R, work = take_matrix(work, d, padded(d))
    quadratic(record, settings, D, theta)
    pivot = factor_packed(D, R)
    solve_factored(R, theta)
    if pivot == -math.inf or not math.isfinite(largest(theta)):
        return NOT_FINITE
    return NO_UNIQUE_FIT if pivot < SINGULAR_PIVOT else OK


@kernel
def single_task_fits(records: Matrix, settings: VectorIn, thetas: Matrix, work: Vector) -> None:
    between_checks = 1 + int(CHECK_EVERY / (thetas.shape[1] ** 3 + 5000))
    for t in range(len(records)):
        single_task_fit(records[t], settings, thetas[t], work)
        if (t + 1) % between_checks == 0:
            check_interrupt()


@kernel
def distances(records: Matrix, settings: VectorIn, thetas: MatrixIn, out: Vector, work: Vector) -> None:
    """‖θ - thetas[t]‖²_D for each task."""
    d = thetas.shape[1]
    D, work = take(work, triangle(d))
    gap, work = take(work, d)
    pull, work = take(work, d)
    between_checks = 1 + int(CHECK_EVERY / (d**3 + 5000))
    for t in range(len(records)):
        quadratic(records[t], settings, D, gap)
        single_task_fit(records[t], settings, gap, work)
        add_scaled(-1.0, thetas[t], gap)
        multiply_packed(D, gap, pull)
        out[t] = max(dot(gap, pull), 0.0)
        if (t + 1) % between_checks == 0:
            check_interrupt()


@kernel
def take_summary(theta: VectorIn, D: MatrixIn, settings: VectorIn, record: Vector, work: Vector) -> int:
    """Check a caller's summary and write it into an empty record. An empty D is the identity."""
    d = int(settings[D_SIZE])
    own_theta, packed = fields(record, int(settings[FEATURES]), d)
    record[KIND], record[WEIGHT] = GIVEN, 1.0
    copy(theta, own_theta)
    size = largest(flat(D))
    if not math.isfinite(largest(theta) ** 2 + size):
        return NOT_FINITE
    if len(D) == 0:
        for a in range(d):
            packed[triangle(a) + a] = 1.0
        return OK
    for a in range(d):
        for b in range(a + 1):
            bound = math.sqrt(abs(D[a, a])) * math.sqrt(abs(D[b, b]))
            if abs(D[a, b] - D[b, a]) > 1e-6 * bound + 1e-14 * size:
                return NOT_SEMIDEFINITE
            packed[triangle(a) + b] = 0.5 * (D[a, b] + D[b, a])
    lifted, work = take(work, triangle(d))
    R, work = take_matrix(work, d, padded(d))
    copy(packed, lifted)
    for a in range(d):
        add_scaled(1e-7, packed[triangle(a) + a : triangle(a + 1)], lifted[triangle(a) + a :])
        lifted[triangle(a) + a] += 1e-14 * size
    return OK if factor_packed(lifted, R) >= 0.0 else NOT_SEMIDEFINITE
