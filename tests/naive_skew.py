"""What a skewed y does to the noise and the means, in plain NumPy: the oracle for the kernels of `skew`.

Functions take the tasks' states side by side, as one object whose fields are arrays.
"""

import numpy as np


def standard_error(size, noise):
    """Of a task's mean, but at most one."""
    return np.sqrt(noise / (size + noise))


def about_own_mean(states):
    """The squared residuals and their freedom, as if the task's intercept had not been shrunk."""
    rss = states.rss - states.left**2 / np.maximum(states.size, 1e-300)
    return np.maximum(rss, 0), np.maximum(states.dof - states.shrink, 0)


def from_edge(states, edge, side):
    """The excess kurtosis (p · CV)², where variances grow as the power p of the means' heights over this edge of y.
    And the variance of the logs of the true heights."""
    rss, dof = about_own_mean(states)
    height = side * (states.mean - edge)
    usable = (dof > 0.5) & ~states.stuck & (height > 1e-9) & (rss > 0)
    rss, dof, height, size, share = (a[usable] for a in (rss, dof, height, states.size, np.abs(states.lever)))
    freedom = usable.sum() - 2
    if freedom < 0:
        return 0.0, 0.0
    variance, w = rss / dof * size * share, 1 / (2 / dof + 0.5)
    error = np.minimum(share * variance / height**2, 1)
    x, y = (v - np.average(v, weights=w) for v in (np.log(height), np.log(variance) + 1 / dof))
    along, across, squared_cv, power = w @ x**2 + 1e-18, w @ (x * y), np.average(error / share, weights=w), 0.0
    if freedom >= 2 and across > 0:
        miss = y - across / along * x
        doubt = max(along * (w @ miss**2) / freedom, np.sum((w * x * miss) ** 2)) * (1 + 3 / freedom)
        power = across / along * np.clip(across**2 / (9 * doubt) - 1, 0, 1)
    if edge:
        power = max(power, 2 * min(2 * squared_cv - 1, 1))
    luck = w @ (error + error**2 / 2 + error**3 / 6) * (1 + 5 / np.sqrt(usable.sum()))
    return power**2 * squared_cv, max(along - luck, 0) / w.sum()


def measure(states, edges):
    """What a degree of freedom is worth, and the least trust in the typical noise. Counts have only the edge zero."""
    found = [from_edge(states, edge, side) for edge, side in zip(edges, (1, -1))]
    kurtosis, heights = max(found, key=lambda pair: pair[0])
    if not kurtosis:
        return 1.0, 0.0
    heights *= len(edges) == 2
    return min(1 / (1 + kurtosis / 2) / states.telling.mean(), 1), 2 / (4 * heights + 4 / kurtosis**2)


def next_tilt(states, noises, tilt):
    """A Newton step on the sum of all residuals, in which m follows the tasks' pull."""
    moved, shrink = states.size * standard_error(states.size, noises), states.shrink
    follows = states.size @ shrink / (states.size @ (shrink / noises))
    missing = states.left.sum() - follows * np.sum((states.left + tilt * moved) / noises)
    return float(np.clip(tilt + missing / (moved @ (1 - shrink) + follows * moved @ (shrink / noises)), -1, 1))


def is_balanced(states, noises):
    return abs(states.left.sum()) < 0.02 * np.sqrt(states.size @ noises)
