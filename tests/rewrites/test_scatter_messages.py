"""The rewrites that give messages a shape that fills vectors."""

import pytest
import torch
from expecttest import assert_expected_inline

from harness.compare import check, run
from tests.rewrites.support import changes, index, leaf, rand, summed


def test_compare_with_positions():
    found = changes("compare_with_positions", lambda x, i: x[i].max(1).values, leaf(5, 16), index(5, 4, 3))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[4, 3]
  in2: float32[4, 16]
- v0 = full([4, 3, 16], 0)
  v1 = view(in1, [12])
  v2 = CheckedIndex(index=v1, size=5, wraps=True)
  v3 = Gather(source=in0, dim=0, index=v2)
  v4 = view(v3, [4, 3, 16])
  v5 = max(v4, 1)
  v6 = v5[1]
  v7 = unsqueeze(v6, 1)
  v8 = unsqueeze(in2, 1)
- v9 = scatter(v0, 1, v7, v8)
+ v10 = convert_element_type(v7, int32)
+ v11 = iota(3, start=0, step=1)
+ v12 = view(v11, [3, 1])
+ v13 = eq(v10, v12)
+ v14 = scalar_tensor(0)
+ v15 = where(v13, v8, v14)""",
    )


def test_split_extreme_from_position():
    found = changes("split_extreme_from_position", lambda x, i: x[i].max(1), rand(5, 16), index(5, 4, 3))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[4, 3]
  v0 = view(in1, [12])
  v1 = CheckedIndex(index=v0, size=5, wraps=True)
  v2 = Gather(source=in0, dim=0, index=v1)
  v3 = view(v2, [4, 3, 16])
- v4 = max(v3, 1)
- v5 = v4[0]
- v6 = v4[1]
+ v7 = amax(v3, [1], True)
+ v8 = squeeze(v7, 1)
+ v9 = iota(3, start=0, step=1)
+ v10 = view(v9, [3, 1])
+ v11 = eq(v3, v7)
+ v12 = ne(v3, v3)
+ v13 = bitwise_or(v11, v12)
+ v14 = scalar_tensor(3)
+ v15 = where(v13, v10, v14)
+ v16 = amin(v15, [1], True)
+ v17 = convert_element_type(v16, int64)
+ v18 = squeeze(v17, 1)""",
    )


def test_join_slices():
    found = changes("join_slices", lambda x, i: (rows := x[i])[:, :8] * rows[:, 8:], leaf(5, 16), index(5, 20))
    assert_expected_inline(
        found,
        """\
  in0: float32[20, 8]
  in1: float32[5, 16]
  in2: int64[20]
- v0 = full([20, 16], 0)
  v1 = CheckedIndex(index=in2, size=5, wraps=True)
  v2 = Gather(source=in1, dim=0, index=v1)
  v3 = slice(v2, 1, 0, 8)
  v4 = mul(in0, v3)
- v5 = slice_scatter(v0, v4, 1, 8, end)
- v6 = full([20, 16], 0)
  v7 = slice(v2, 1, 8, end)
  v8 = mul(in0, v7)
- v9 = slice_scatter(v6, v8, 1, 0, 8)
- v10 = add(v5, v9)
  v11 = full([5, 16], 0.0)
- v12 = Scatter(base=v11, dim=0, index=in2, values=v10, reduce=sum, include_self=True, wraps=True, sums_apart=False)
+ v13 = cat([v8, v4], 1)
+ v14 = Scatter(base=v11, dim=0, index=in2, values=v13, reduce=sum, include_self=True, wraps=True, sums_apart=False)""",
    )


def test_a_cat_with_fewer_edges_than_rows_is_reduced_whole():
    with pytest.raises(AssertionError, match="changed nothing"):
        fn = lambda x, i, e: summed(x, i, torch.cat([x[i], e], 1))
        changes("reduce_piece_by_piece", fn, rand(50, 16), index(50, 20), rand(20, 8))


def test_reduce_piece_by_piece():
    found = changes(
        "reduce_piece_by_piece",
        lambda x, i, e: summed(x, i, torch.cat([x[i], e], 1)),
        rand(5, 16),
        index(5, 20),
        rand(20, 8),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[20, 8]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
  v1 = Gather(source=in0, dim=0, index=v0)
- v2 = cat([v1, in2], 1)
  v3 = full([5, 24], 0)
- v4 = Scatter(base=v3, dim=0, index=in1, values=v2, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v5 = slice(v3, 1, 0, 16)
+ v6 = slice(v3, 1, 16, 24)
+ v7 = Scatter(base=v5, dim=0, index=in1, values=v1, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v8 = Scatter(base=v6, dim=0, index=in1, values=in2, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v9 = cat([v7, v8], 1)""",
    )


def test_multiply_out_small_product():
    found = changes(
        "multiply_out_small_product", lambda x, i, e: x[i].view(20, 8, 2) @ e, rand(5, 16), index(5, 20), rand(20, 2, 3)
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[20, 2, 3]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
  v1 = Gather(source=in0, dim=0, index=v0)
  v2 = view(v1, [20, 8, 2])
  v3 = expand(v2, [20, 8, 2])
  v4 = expand(in2, [20, 2, 3])
- v5 = bmm(v3, v4)
+ v6 = slice(v3, 2, 0, 1)
+ v7 = slice(v4, 1, 0, 1)
+ v8 = mul(v6, v7)
+ v9 = slice(v3, 2, 1, 2)
+ v10 = slice(v4, 1, 1, 2)
+ v11 = mul(v9, v10)
+ v12 = add(v8, v11)""",
    )


def test_reduce_neighbours():
    found = changes("reduce_neighbours", lambda x, i: x[i].mean(1), rand(5, 16), index(5, 4, 3))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[4, 3]
  v0 = view(in1, [12])
  v1 = CheckedIndex(index=v0, size=5, wraps=True)
  v2 = Gather(source=in0, dim=0, index=v1)
- v3 = view(v2, [4, 3, 16])
- v4 = mean(v3, [1])
+ v5 = iota(5, start=0, step=1)
+ v6 = mul(v5, 3)
+ v7 = unsqueeze(v2, 0)
+ v8 = SegmentReduce(values=v7, offsets=v6, order=None, reduce=sum, index=None)
+ v9 = div(v8, 3)
+ v10 = view(v9, [4, 16])""",
    )


def test_unflatten_outer_product():
    found = changes(
        "unflatten_outer_product",
        lambda x, i, e: summed(x, i, (x[i][..., None] * e[:, None]).flatten(1)),
        rand(5, 16),
        index(5, 20),
        rand(20, 3),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[20, 3]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
  v1 = Gather(source=in0, dim=0, index=v0)
  v2 = unsqueeze(v1, 2)
  v3 = unsqueeze(in2, 1)
  v4 = mul(v2, v3)
- v5 = view(v4, [20, 48])
  v6 = full([5, 48], 0)
- v7 = Scatter(base=v6, dim=0, index=in1, values=v5, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v8 = view(v6, [5, 16, 3])
+ v9 = permute(v8, [0, 2, 1])
+ v10 = permute(v4, [0, 2, 1])
+ v11 = Scatter(base=v9, dim=0, index=in1, values=v10, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v12 = permute(v11, [0, 2, 1])
+ v13 = clone(v12)
+ v14 = view(v13, [5, 48])""",
    )


def test_transpose_gathered_matrices():
    found = changes(
        "transpose_gathered_matrices",
        lambda x, i, e: (x[i].view(20, 16, 3) * e[:, None]).sum(2),
        rand(5, 48),
        index(5, 20),
        rand(20, 3),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 48]
  in1: int64[20]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
- v1 = Gather(source=in0, dim=0, index=v0)
- v2 = view(v1, [20, 16, 3])
+ v3 = clone(in0)
+ v4 = view(v3, [5, 16, 3])
+ v5 = permute(v4, [0, 2, 1])
+ v6 = Stored(values=v5)
+ v7 = Gather(source=v6, dim=0, index=v0)
+ v8 = permute(v7, [0, 2, 1])
+ v9 = clone(v8)""",
    )


def test_store_costly_broadcasts():
    def fn(x, rows, scale):
        return x[rows] * (scale.sin() * 2 - 1).abs().sqrt().floor()

    assert_expected_inline(
        changes("store_costly_broadcasts", fn, rand(5, 16), index(5, 40), rand(16)),
        """\
  in0: float32[16]
  v0 = sin(in0)
  v1 = mul(v0, 2)
  v2 = sub(v1, 1)
  v3 = abs(v2)
  v4 = sqrt(v3)
  v5 = floor(v4)
+ v6 = alias(v5)
+ v7 = Stored(values=v6)
+ v8 = expand(v7, [16])""",
    )


def test_long_rows_of_a_small_table_are_summed_by_stock():
    fn = lambda x, i: x[i].sum(1)
    assert "EdgeSums(" in changes("sum_features", fn, rand(1000, 200), index(1000, 20))
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("sum_features", fn, rand(5, 200), index(5, 20))


def resized_by_hand(x, scale, columns=40):
    places = lambda count: (torch.arange(count) * scale + 0.5).floor().clamp(0, 9).abs().long()
    positions = places(40)[:, :, None] * 10 + places(columns)[:, None]
    return x.gather(2, positions.view(2, 1, -1).expand(-1, 3, -1))


def test_store_lines_of_positions():
    assert changes("store_lines_of_positions", resized_by_hand, rand(2, 3, 100), rand(2, 1)).count("= Stored(") == 2


def test_positions_that_few_pixels_share_are_not_stored():
    assert changes("store_lines_of_positions", resized_by_hand, rand(2, 3, 100), rand(2, 1), 16).count("= Stored(") == 1


@pytest.mark.parametrize("columns", [40, 37])
def test_an_image_of_positions_is_checked_a_line_at_a_time(columns):
    result = check(
        resized_by_hand, torch.rand(2, 3, 100), torch.tensor([[0.3], [0.2]]), columns, fires="one index for many"
    )
    assert any(f"width = {columns};" in kernel.source for kernel in result.kernels)
    with pytest.raises(IndexError):
        run(resized_by_hand, torch.rand(2, 3, 99), torch.tensor([[0.3], [0.2]]), columns)


def test_a_computed_table_of_narrow_rows_is_computed_once():
    fn = lambda x, i: x.relu().gather(0, i[:, None].expand(-1, 3))
    assert "Gather(" in changes("check_and_flatten_gather", fn, rand(5, 3), index(5, 40))
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("check_and_flatten_gather", fn, rand(50, 3), index(50, 40))
