"""Telling when the penalties have crushed a model. Plain NumPy on a sample of the tasks, so nothing compiles for it."""

import operator

import numpy as np

from .._store.records import HEADER, KIND, MOMENTS, ROWS
from .kernels.state import UPDATES
from .model import EllaModel

_SAMPLE = 32
_LEAST_TASKS = 4  # with a zero code
_LEAST_ROWS = 20
_PATIENCE = 8  # the steps multiply by this between two looks, so a stream pays next to nothing for them
_TUNE = "or let ellafast.tune choose the penalties"


def diagnose(model: EllaModel) -> str | None:
    """What is wrong and its remedy, at most once for a model. It sets when to look again."""
    if model.look_at == np.inf or not len(model.store):
        return None
    sample = slice(None, None, -1 - len(model.store) // _SAMPLE)
    records, codes = model.store.table("records")[sample], model.store.table("codes")[sample]
    found = _zero_codes(model, records, codes) or _far_from_centred(model, records, codes)
    model.look_at = np.inf if found else max(model.look_at, _PATIENCE * model.store.shared.item(UPDATES))
    return found


def _zero_codes(model: EllaModel, records: np.ndarray, codes: np.ndarray) -> str | None:
    settings = model.settings
    # Each component has one user from when it was seeded or drawn, before any penalty had shrunk it.
    if sum(model.basis.users(model.store.shared)) > settings.k or codes.any(axis=1).all():
        return None
    # Where y or θ is zero, so is the right code.
    p, zero = model.schema.features, records[~codes.any(axis=1)]
    of_y, of_theta = (zero[:, HEADER + p] != 0) | (zero[:, -1] != 0), zero[:, HEADER : HEADER + p + 1].any(axis=1)
    if np.where(zero[:, KIND] == MOMENTS, of_y, of_theta).sum() < _LEAST_TASKS:
        return None
    return (
        f"every code is zero but those that began the basis, so tasks score 0: mu={settings.mu:.3g} and "
        f"lam={settings.lam:.3g} are too large for the scale of the data. Lower them, standardise X and y, {_TUNE}"
    )


def _far_from_centred(model: EllaModel, records: np.ndarray, codes: np.ndarray) -> str | None:
    """The penalties pull the intercept to zero too. That shows as a bias, or as features that stand in for it."""
    settings, p = model.settings, model.schema.features
    if settings.learner != "linear" or not settings.fit_intercept:
        return None
    kinds, counts, levels, spreads = records.take([KIND, ROWS, HEADER + p, -1], axis=1).T.tolist()
    counts = [count * (kind == MOMENTS) for kind, count in zip(kinds, counts)]
    if (rows := sum(counts)) < _LEAST_ROWS:
        return None
    centre = sum(map(operator.mul, counts, levels)) / rows
    variance = sum(n * (own + (y - centre) * (y - centre)) for n, y, own in zip(counts, levels, spreads) if n) / rows
    if not centre * centre > variance > 0:
        return None
    with np.errstate(all="ignore"):
        return _misses(model, records[known := records[:, KIND] == MOMENTS], codes[known], centre, variance)


def _misses(model: EllaModel, records: np.ndarray, codes: np.ndarray, centre: float, variance: float) -> str | None:
    p = model.schema.features
    shares, means = records[:, ROWS] / records[:, ROWS].sum(), records[:, HEADER : HEADER + p + 1]
    try:
        slopes = codes @ model.L()
    except ValueError:  # an overflow in a solve that `refresh` put off is for a read to report
        return None
    intercepts, slopes[:, p] = slopes[:, p].copy(), -1.0  # so that a residual is slopes · (x, y) + intercept
    biases, (a, b) = (slopes * means).sum(axis=1) + intercepts, np.tril_indices(p + 1)
    spreads = (records[:, HEADER + p + 1 :] * slopes[:, a] * slopes[:, b]) @ np.where(a == b, 1.0, 2.0)
    error = shares @ (biases**2 + spreads)
    if not ((shares @ biases) ** 2 > variance / 4 or error > 1.1 * variance):
        return None
    return (
        f"y is far from centred for these penalties, which also shrink the intercept: it has mean {centre:.3g} and "
        f"spread {variance**0.5:.3g}, and the model misses its own rows by {error**0.5:.3g}. "
        f"Subtract y's mean, lower ridge and lam, {_TUNE}"
    )
