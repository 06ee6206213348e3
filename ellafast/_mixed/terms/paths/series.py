"""Series on a clock, and what the kernels can do with them under a bank of states."""

from typing import NamedTuple

import numpy as np

from ...._input.checks import NO_NUMBERS
from ...._input.clock import Clock
from ...._jit.kernel import unchecked
from ...._runtime.memory import own_scratch
from ...._store.records import HEADER
from ...layout import NOTHING
from .kernels import series as kernels
from .kernels.series import Series, Trace
from .kernels.state import KINDS, MATRIX, START, Bank

_NO_TRACE = Trace(NOTHING, NOTHING)


def _lined(count: int) -> int:
    return -(-count // 8) * 8


def filter_width(states: int, columns: int, more: int) -> int:
    """Of a stored filter, with so many more numbers after its matrix."""
    return MATRIX + states * _lined(states + columns) + _lined(more)


def matrices_of(table: np.ndarray, states: int, columns: int) -> np.ndarray:
    """A view of those of some stored filters."""
    return table[:, MATRIX : filter_width(states, columns, 0)].reshape(len(table), states, _lined(states + columns))


def whitened_width(d: int) -> int:
    return HEADER + (d + 2) * (d + 3) // 2


def work_for(states: int, d: int) -> np.ndarray:
    return own_scratch(3 * (states + d + 24) ** 2)


class Filtered(NamedTuple):
    """Series that a filter has run on. `solve_series` and `smooth_series` say what the methods give."""

    series: Series
    trace: Trace
    states: int
    d: int

    def solve(
        self, values: np.ndarray, beliefs: np.ndarray = NOTHING, slopes: np.ndarray = NO_NUMBERS
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        out, work = (np.empty(len(values)), np.empty(len(values)), np.zeros(self.d)), work_for(self.states, self.d)
        unchecked(kernels.solve_series)(self.series, self.states, self.trace, beliefs, (values, slopes), out, work)
        return out

    def smooth(
        self, errors: np.ndarray, beliefs: np.ndarray = NOTHING, rows: int = 1
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        out = np.empty(len(errors)), np.empty(len(errors)), np.zeros((rows, 2 * KINDS * self.states))
        work = work_for(self.states, self.d)
        unchecked(kernels.smooth_series)(self.series, self.states, self.d, self.trace, beliefs, errors, out, work)
        return out


class Times:
    """The steps of some series, which rise within each."""

    def __init__(self, clock: Clock, steps: np.ndarray, starts: np.ndarray, waves: int) -> None:
        gaps = np.diff(steps, prepend=0.0)
        gaps[starts[:-1][starts[:-1] < len(steps)]] = START
        (self.distinct, at), (self.gaps, after) = (np.unique(own, return_inverse=True) for own in (steps, gaps))
        self.starts, self.codes = starts, np.column_stack([at, after]).astype(np.int64, copy=False)
        self.waves, self._latest = clock.loadings(self.distinct, waves), dict[bytes, Series]()

    def under(self, bank: Bank) -> Series:
        key, n = bank.rates.tobytes() + bank.waves.tobytes(), len(bank.rates)
        if (series := self._latest.get(key)) is None:
            loadings, fades = np.zeros((len(self.waves), _lined(n))), np.zeros((len(self.gaps), _lined(n)))
            loadings[:, :n], is_later = self.waves[:, bank.waves], self.gaps != START
            fades[is_later, :n] = np.exp(-np.minimum(self.gaps[is_later, None] * bank.rates, 100.0))
            series = Series(self.starts, self.codes, self.gaps, loadings, fades)
            self._latest = dict([*self._latest.items()][-2:]) | {key: series}
        return series

    def filter(
        self,
        bank: Bank,
        rows: tuple[np.ndarray, np.ndarray, np.ndarray],
        out: tuple[np.ndarray, np.ndarray] = (NOTHING, NOTHING),
        traces: bool = True,
    ) -> Filtered:
        (count, d), n, series = rows[0].shape, len(bank.rates), self.under(bank)
        trace = Trace(np.empty((count, _lined(n + d + 2))), np.empty((count, 2))) if traces else _NO_TRACE
        unchecked(kernels.run_filters)(series, bank, rows, trace, out, work_for(n, d))
        return Filtered(series, trace, n, d)

    def filter_plain(self, bank: Bank, precisions: np.ndarray) -> Filtered:
        """With no features."""
        return self.filter(bank, (np.empty((len(precisions), 0)), precisions, precisions))

    def spread(self, bank: Bank, values: np.ndarray) -> np.ndarray:
        """The paths' covariance times these."""
        series, out = self.under(bank), np.empty(len(values))
        room = np.empty((len(values), series.loadings.shape[1]))
        unchecked(kernels.spread_series)(series, bank, values, out, room, work_for(len(bank.rates), 0))
        return out
