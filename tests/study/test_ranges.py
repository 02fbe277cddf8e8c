from hypothesis import given, settings
from hypothesis import strategies as st

from levis_jax.study.storage import ranges

spans = st.builds(range, st.integers(0, 30), st.integers(0, 30))


def flat(parts):
    return [seed for part in parts for seed in part]


@settings(deadline=None)
@given(spans, st.lists(spans, max_size=5), st.integers(1, 9))
def test_ranges_behave_as_sets(whole, parts, count):
    assert flat(ranges.union(parts)) == sorted(set(flat(parts)))
    assert flat(ranges.without(whole, parts)) == sorted(set(whole) - set(flat(parts)))
    assert (ranges.overlapping(parts) is None) == (len(flat(parts)) == len(set(flat(parts))))
    shares = [ranges.share(whole, index, count) for index in range(count)]
    assert flat(shares) == list(whole)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
