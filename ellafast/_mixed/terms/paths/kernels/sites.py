"""A row of any loss as a Gaussian one, its *site*: a target on the scale of the score, and a precision.

The loss is averaged over the score's posterior and not taken at its mode, which would overshoot the mean of sparse
counts. Under a canonical link the expected y's then add up to the observed ones.
"""

import math
from typing import NamedTuple

from ....._jit.kernel import Matrix, MatrixIn, Vector, VectorIn, kernel
from ....._jit.workspace import take_matrix
from ....families import Setting, any_link, any_spread
from ....layout import Prior, hidden_by

TARGET, FIRMNESS = range(SITE := 2)  # the precision is for a weight and a noise of one
_NODES, _SHARES = (0.0, -(3**0.5), 3**0.5), (2 / 3, 1 / 6, 1 / 6)  # Gauss and Hermite's
_MOST_VARIANCE, _LEAST_FIRMNESS = 4.0, 1e-4


class Outcome(NamedTuple):
    y: float
    exposure: float
    weight: float
    offset: float  # what else is in the score
    noise: float  # in the user's units
    dispersion: float  # a further factor on the row's own variance, and not on the path's


@kernel
def find_site(
    prior: Prior, row: Outcome, mean: float, variance: float, guess: tuple[float, float], work: Vector
) -> tuple[float, float]:
    """Given the score's mean and variance without the row, and a guess at them with it."""
    if prior.traits.is_quadratic:
        return row.y - row.offset, 1.0
    cells, work = take_matrix(work, 4, 3)
    (score, doubt), link, worth = guess, prior.traits.position, row.weight / (row.noise * row.dispersion)
    variance, slope, bend, move = min(max(variance, 1e-12), 1e6), 0.0, 0.0, 0.0
    setting = Setting(prior.label, prior.parameters)
    for _ in range(60):
        score, reach = score + move, math.sqrt(min(doubt, _MOST_VARIANCE))
        for node in range(3):
            cells[0, node] = min(max(score + row.offset + reach * _NODES[node], -200.0), 200.0)
            cells[1, node], cells[2, node], cells[3, node] = row.y, row.exposure, _SHARES[node]
        any_link(link, setting, cells[0], cells[1], cells[2], cells[3])
        slope, bend = cells[0, 0] + cells[0, 1] + cells[0, 2], cells[3, 0] + cells[3, 1] + cells[3, 2]
        earlier, found = doubt, variance / (1.0 + variance * worth * bend)
        move, doubt = min(max(found * ((mean - score) / variance - worth * slope), -2.0), 2.0), 0.5 * (doubt + found)
        if move * move < 1e-3 * min(found, 1.0) and abs(doubt - earlier) < 0.01:
            break
    slope += bend * move  # at the step that was not taken
    firmness = any_spread(link, setting, score + row.offset, row.exposure, 1.0, bend, row.noise)[0]
    # A rare event raises its own fitted variance, and so would hide how dispersed the counts are.
    raised = (score + move - mean + 0.5 * (doubt - variance)) * min(doubt / variance, 1.0)
    firmness *= math.exp(-hidden_by(prior.traits) * min(max(raised, -2.0), 2.0))
    firmness = max(firmness, _LEAST_FIRMNESS * prior.scaling.noise_unit)
    return score + move - slope / firmness, firmness / row.dispersion


@kernel
def renew_sites(
    prior: Prior, rows: MatrixIn, means: VectorIn, variances: VectorIn, sites: Matrix, work: Vector
) -> None:
    """From the scores' posteriors under the sites as they are. `rows` has a row for each field of `Outcome`."""
    for r in range(len(means)):
        row = Outcome(rows[0, r], rows[1, r], rows[2, r], rows[3, r], rows[4, r], rows[5, r])
        share = min(variances[r] * sites[FIRMNESS, r] * row.weight / row.noise, 1.0 - 1e-6)  # of what is known
        mean = means[r] + (means[r] - sites[TARGET, r]) * share / (1.0 - share)
        site = find_site(prior, row, mean, variances[r] / (1.0 - share), (means[r], variances[r]), work)
        sites[TARGET, r], sites[FIRMNESS, r] = site
