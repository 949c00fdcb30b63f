from hypothesis import given
from hypothesis import strategies as st

from gpulab.trace.spans import length, overlap, union, without

SPANS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 12)).map(lambda pair: (pair[0], sum(pair))))


def moments(spans):
    return {moment for start, end in spans for moment in range(start, end)}


@given(SPANS, SPANS)
def test_spans_behave_as_sets(a, b):
    assert length(union(a)) == len(moments(a))
    assert moments(without(union(a), union(b))) == moments(a) - moments(b)
    assert overlap(union(a), union(b)) == len(moments(a) & moments(b))
