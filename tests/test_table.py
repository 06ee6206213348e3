import numpy as np
import pytest

from ellafast._store.table import Table


@pytest.mark.parametrize(("first", "last"), [(0, 200_000), (1, 7), (12_345, 187_654), (100_000, 10**7)])
def test_clearing_zeroes_just_the_rows_named(first, last):
    table = Table(np.zeros((0, 13)))
    table.reserve(200_000)
    table.array[:] = 1.5
    expected = table.array.copy()
    expected[first:last] = 0
    table.clear(first, last)
    assert np.array_equal(table.array, expected)
