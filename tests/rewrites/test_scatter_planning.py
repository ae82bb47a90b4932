"""The rewrites that choose how a scatter runs, and what is stored."""

from expecttest import assert_expected_inline

from tests.rewrites.support import changes, index, leaf, rand, summed


def test_plan_scatters():
    found = changes(
        "plan_scatters", lambda x, i, rows: x.index_add(0, i, rows), rand(9, 16), index(9, 20), rand(20, 16)
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[9, 16]
  in1: int64[20]
  in2: float32[20, 16]
- v0 = Scatter(base=in0, dim=0, index=in1, values=in2, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v1 = CheckedIndex(index=in1, size=9, wraps=False)
+ v2 = SortEdges(index=v1, rows=9, is_sorted=False)
+ v3 = v2[0]
+ v4 = v2[1]
+ v5 = view(in2, [1, 20, 16])
+ v6 = SegmentReduce(values=v5, offsets=v3, order=v4, reduce=sum, index=None)
+ v7 = view(v6, [9, 16])
+ v8 = add(v7, in0)""",
    )


def test_recompute_messages():
    found = changes(
        "recompute_messages", lambda x, i, w: summed(x, i, x[i] * w), leaf(5, 16), index(5, 20), leaf(20, 1)
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[20, 1]
  in3: float32[5, 16]
  v0 = CheckedIndex(index=in1, size=5, wraps=False)
+ v1 = Gather(source=in0, dim=0, index=v0)  # recomputed
  v2 = SortEdges(index=v0, rows=5, is_sorted=False)
  v3 = v2[1]
  v4 = Reordered(values=v0, order=v3)
+ v5 = Gather(source=in0, dim=0, index=v4)  # recomputed
  v6 = Reordered(values=in2, order=v3)
+ v7 = mul(v5, v6)  # recomputed
+ v8 = view(v7, [1, 20, 16])  # recomputed
+ v9 = Gather(source=in3, dim=0, index=v0)  # recomputed
+ v10 = expand(v9, [20, 16])  # recomputed
+ v11 = mul(v10, v1)  # recomputed
+ v12 = Gather(source=in3, dim=0, index=v4)  # recomputed
+ v13 = expand(v12, [20, 16])  # recomputed
+ v14 = mul(v13, v6)  # recomputed
+ v15 = view(v14, [1, 20, 16])  # recomputed""",
    )


def test_store_narrow_rows():
    found = changes(
        "store_narrow_rows",
        lambda a, i, weights: (scores := (a.index_select(0, i) * weights).exp()) / scores.sum(),
        rand(5, 4),
        index(5, 20),
        rand(20, 1),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 4]
  in1: int64[20]
  in2: float32[20, 1]
  v0 = CheckedIndex(index=in1, size=5, wraps=False)
  v1 = Gather(source=in0, dim=0, index=v0)
  v2 = mul(v1, in2)
  v3 = exp(v2)
+ v4 = StoredAcrossEdges(values=v3)""",
    )


def test_sum_features():
    found = changes("sum_features", lambda x, i, j: (x[i] * x[j]).sum(1), rand(5, 16), index(5, 20), index(5, 20))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: int64[20]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
  v1 = Gather(source=in0, dim=0, index=v0)
  v2 = CheckedIndex(index=in2, size=5, wraps=True)
  v3 = Gather(source=in0, dim=0, index=v2)
  v4 = mul(v1, v3)
- v5 = sum(v4, [1])
+ v6 = unsqueeze(v4, 1)
+ v7 = EdgeSums(terms=v6)
+ v8 = select(v7, 1, 0)""",
    )


def test_sum_all_edges():
    found = changes("sum_all_edges", lambda x, i, w: (x[i] * w).sum(0), rand(5, 16), index(5, 20), rand(20, 1))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[20, 1]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
  v1 = Gather(source=in0, dim=0, index=v0)
  v2 = mul(v1, in2)
- v3 = sum(v2, [0])
+ v4 = iota(2, start=0, step=1)
+ v5 = unsqueeze(v2, 0)
+ v6 = mul(v4, 128)
+ v7 = clamp_max(v6, 20)
+ v8 = SegmentReduce(values=v5, offsets=v7, order=None, reduce=sum, index=None)
+ v9 = sum(v8, [1])
+ v10 = view(v9, [16])""",
    )


def test_store_costly_producers():
    found = changes(
        "store_costly_producers",
        lambda x, i, w: x.scatter_add(2, i.expand_as(x), x * w.exp()),
        rand(2, 5, 9),
        index(9, 2, 1, 9),
        rand(2, 1, 9),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[2, 1, 9]
  v0 = exp(in0)
+ v1 = Stored(values=v0)""",
    )


def test_carry_payloads():
    found = changes("carry_payloads", lambda x, i, j: summed(x, i, x[j]), rand(5, 16), index(5, 20), index(5, 20))
    assert_expected_inline(
        found,
        """\
  in0: int64[20]
  in1: int64[20]
  v0 = CheckedIndex(index=in0, size=5, wraps=False)
- v1 = SortEdges(index=v0, rows=5, is_sorted=False)
- v2 = v1[0]
- v3 = v1[1]
  v4 = CheckedIndex(index=in1, size=5, wraps=True)
- v5 = Reordered(values=v4, order=v3)
+ v6 = SortPayloads(index=v0, rows=5, payloads=[v4], with_order=False)
+ v7 = v6[0]
+ v8 = v6[1]""",
    )


def test_assign_in_place():
    def fn(x, i, rows, first):
        x[:8] = first
        return x.index_add_(0, i, rows)

    found = changes("assign_in_place", fn, rand(2000, 16), index(2000, 3), rand(3, 16), rand(8, 16))
    assert_expected_inline(
        found,
        """\
  in0: float32[2000, 16]
  in1: float32[8, 16]
- v0 = slice_scatter(in0, in1, 0, 0, 8)
+ v1 = AssignSlice(base=in0, values=in1, dim=0, start=0, end=8, step=1)""",
    )


def test_merge_updates():
    found = changes(
        "merge_updates",
        lambda x, i, j, a: x.index_add(0, i, a).index_add(0, j, a),
        rand(2000, 16),
        index(2000, 3),
        index(2000, 3),
        rand(3, 16),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[2000, 16]
  in1: int64[3]
  in2: float32[3, 16]
  in3: int64[3]
  v0 = CheckedIndex(index=in1, size=2000, wraps=False)
- v1 = AddRows(base=in0, index=[v0], values=[in2], reuses_base=False, sums_apart=False)
  v2 = CheckedIndex(index=in3, size=2000, wraps=False)
- v3 = AddRows(base=v1, index=[v2], values=[in2], reuses_base=False, sums_apart=False)
+ v4 = AddRows(base=in0, index=[v0, v2], values=[in2, in2], reuses_base=False, sums_apart=False)""",
    )


def test_reuse_base():
    found = changes(
        "reuse_base", lambda x, i, rows: x.index_add_(0, i, rows), rand(2000, 16), index(2000, 3), rand(3, 16)
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[2000, 16]
  in1: int64[3]
  in2: float32[3, 16]
  v0 = CheckedIndex(index=in1, size=2000, wraps=False)
- v1 = AddRows(base=in0, index=[v0], values=[in2], reuses_base=False, sums_apart=False)
+ v2 = AddRows(base=in0, index=[v0], values=[in2], reuses_base=True, sums_apart=False)""",
    )
