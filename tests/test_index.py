import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ellafast._store.index import TaskIndex

integers = st.integers(0, 40) | st.integers(-3, 400) | st.integers(-(2**63), 2**63 - 1)


@given(
    st.lists(st.lists(integers | st.sampled_from(["7", 2**70]), max_size=12), max_size=8),
    st.lists(integers, max_size=9),
)
def test_arrays_of_integers_find_what_a_dict_finds_as_tasks_arrive(arrivals, strangers):
    index, expected = TaskIndex(), {}
    for arrival in [[], *arrivals]:
        ids = list(dict.fromkeys(arrival))
        index.admit(ids, ids, index.find_keys(ids))
        for task in ids:
            expected.setdefault(task, len(expected))
        asked = [0, *strangers, *(task for task in expected if task not in ("7", 2**70))]
        slots, unknown = index.find(np.array(asked, np.int64), len(asked))
        assert slots.tolist() == [expected.get(task, -1) for task in asked]
        assert set(unknown) == set(asked) - set(expected)


def test_levels_may_be_fractions_or_a_gap():
    index = TaskIndex.of_saved([0.5, None, 2.0], are_levels=True)
    assert index.find_keys([2, None, 0.5, 1.5]).tolist() == [2, 1, 0, -1]
