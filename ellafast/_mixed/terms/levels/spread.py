"""Learning each grouping's covariance of a level's effects. All is standardised."""

import numpy as np

from .blocks import applied, clipped, composed, powers, spectra, times

FIRST_VARIANCE, _RANGE = 0.1, (1e-7, 25.0)
_NO_VARIANCE = 1e-30  # of a slope that a grouping does not have, which then needs no other care
# Levels' worth of leaning toward a tenth of the first variance. Wild slopes from a stream's first few rows would stay
# in their stand-ins for good, so there it is firm.
LEANING, FIRM_LEANING = 1e-3, 1.0
_MOST_LOST = 0.5  # as for two levels alike
_STRIDE = 1.8  # 2 is MacKay's, at which a direction that no row tells of would never come to rest


def _among(varying: np.ndarray, blocks: np.ndarray, other: float) -> np.ndarray:
    """With another variance, and no covariance, for each effect that is not `varying` in its grouping."""
    return np.where(varying[:, :, None] & varying[:, None], blocks, other * np.eye(varying.shape[1]))


def first_covariances(varying: np.ndarray) -> np.ndarray:
    return _among(varying, FIRST_VARIANCE * np.eye(varying.shape[1]), _NO_VARIANCE)


def carried_over(covariances: np.ndarray, turn: np.ndarray, varied: np.ndarray, varying: np.ndarray) -> np.ndarray:
    """For effects that are `turn` times the old ones. A column may have begun to vary, or ceased to."""
    turned = _among(varied & varying, turn @ covariances @ turn.T, FIRST_VARIANCE)
    return _among(varying, clipped(turned, *_RANGE), _NO_VARIANCE)


def _by_grouping(groupings: np.ndarray, blocks: np.ndarray, count: int) -> np.ndarray:
    columns = blocks.reshape(len(blocks), blocks.shape[1] ** 2).T
    return np.array([np.bincount(groupings, column, count) for column in columns]).T.reshape(count, *blocks.shape[1:])


def _less_their_mean(seen: np.ndarray, informed: np.ndarray, groupings: np.ndarray) -> np.ndarray:
    """As in REML: the levels' mean went into m.

    A few levels of a row or two would so have no say left, although m's ridge has left them their slopes.
    """
    values, axes = spectra(seen)
    values = np.maximum(values, 1e-12 * values[:, -1:]) + 1e-150
    root, over_root, over = (composed(values**power, axes) for power in (0.5, -0.5, -1))
    lost = _by_grouping(groupings, times(times(informed, over[groupings]), informed), len(seen))
    if seen.shape[-1] > 1:
        lost = root @ clipped(over_root @ lost @ over_root, 0.0, _MOST_LOST) @ root
    return seen - lost


def _ratios(power: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Of matrices, about the square of F, where F·seen·F is the power. Plainer ratios can swing without end."""
    if seen.shape[-1] == 1:
        return power / seen
    root, over_root = powers(seen, 0.5), powers(seen, -0.5)
    return powers(over_root @ powers(root @ power @ root, 0.5) @ over_root, _STRIDE)


def renewed(
    covariances: np.ndarray,
    varying: np.ndarray,
    groupings: np.ndarray,
    effects: np.ndarray,
    informed: np.ndarray,
    leaning: float,
) -> tuple[np.ndarray, float]:
    """MacKay's step, where the old covariance is the identity. `informed` is each level's room times its doubt.

    Also returns how far it went: in standard errors, roughly, so that a variance on its way to zero counts as settled.
    """
    count, (values, axes) = len(varying), spectra(_among(varying, covariances, FIRST_VARIANCE / 10))
    roots, whitening = composed(values**0.5, axes), composed(values**-0.5, axes) * varying[:, None]
    effects = applied(whitening[groupings], effects)
    informed = times(times((roots * varying[:, None])[groupings], informed), whitening[groupings])
    power, seen = (_by_grouping(groupings, own, count) for own in (effects[:, :, None] * effects[:, None], informed))
    seen = _less_their_mean(seen, informed, groupings)
    seen = clipped(seen, 0.0) + leaning * np.eye(varying.shape[1])
    factors = _ratios(power + composed(leaning * FIRST_VARIANCE / 10 / values, axes), seen)
    new = clipped(_among(varying, times(times(roots, factors), roots), FIRST_VARIANCE), *_RANGE)
    ratios, directions = spectra(_among(varying, times(times(whitening, new), whitening), 1.0))
    squares = (directions * times(_by_grouping(groupings, times(informed, informed), count), directions)).sum(axis=1)
    change = np.abs(np.log(np.maximum(ratios, 1e-30))) * np.sqrt(squares.clip(0, 4))
    return _among(varying, (new + new.swapaxes(1, 2)) / 2, _NO_VARIANCE), float(change.max())
