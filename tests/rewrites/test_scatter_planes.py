"""The rewrites that turn planes into rows."""

import pytest
from expecttest import assert_expected_inline

from tests.rewrites.support import changes, index, leaf, rand, summed


def test_gather_rows_of_planes():
    found = changes("gather_rows_of_planes", lambda x, i: x[:, i], rand(16, 9), index(9, 20))
    assert_expected_inline(
        found,
        """\
  in0: float32[16, 9]
  in1: int64[20]
  v0 = CheckedIndex(index=in1, size=9, wraps=True)
- v1 = Gather(source=in0, dim=1, index=v0)
+ v2 = permute(in0, [1, 0])
+ v3 = iota(1, start=0, step=1)
+ v4 = view(v3, [1])
+ v5 = JoinedIndex(parts=[v4, v0], sizes=[1, 9])
+ v6 = Gather(source=v2, dim=0, index=v5)
+ v7 = view(v6, [20, 16])
+ v8 = permute(v7, [1, 0])
+ v9 = clone(v8)""",
    )


def test_scatter_rows_of_planes():
    found = changes(
        "scatter_rows_of_planes",
        lambda x, i, w: x.new_zeros(16, 9).index_add(1, i, (x[..., None] * w).flatten(1)),
        rand(16, 8),
        index(9, 24),
        rand(8, 3),
    )
    assert_expected_inline(
        found,
        """\
  in0: int64[24]
  in1: float32[16, 8]
  in2: float32[8, 3]
  v0 = full([16, 9], 0)
  v1 = unsqueeze(in1, 2)
  v2 = mul(v1, in2)
  v3 = view(v2, [16, 24])
- v4 = Scatter(base=v0, dim=1, index=in0, values=v3, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v5 = permute(v0, [1, 0])
+ v6 = permute(v3, [1, 0])
+ v7 = view(in0, [24])
+ v8 = CheckedIndex(index=v7, size=9, wraps=False)
+ v9 = view(v8, [24])
+ v10 = iota(1, start=0, step=1)
+ v11 = view(v10, [1])
+ v12 = JoinedIndex(parts=[v11, v9], sizes=[1, 9])
+ v13 = Scatter(base=v5, dim=0, index=v12, values=v6, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v14 = view(v13, [9, 16])
+ v15 = permute(v14, [1, 0])
+ v16 = view(v15, [1, 16, 9])
+ v17 = permute(v16, [0, 2, 1])
+ v18 = Transposed(values=v17)
+ v19 = view(v18, [16, 9])""",
    )


def test_reduce_with_channels_innermost():
    found = changes(
        "reduce_with_channels_innermost",
        lambda x, i, w: (x[i].mT * w).sum(0),
        rand(5, 16),
        index(5, 3, 20),
        rand(3, 1, 20),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[3, 20]
  in2: float32[3, 1, 20]
  v0 = view(in1, [60])
  v1 = CheckedIndex(index=v0, size=5, wraps=True)
  v2 = Gather(source=in0, dim=0, index=v1)
  v3 = view(v2, [3, 20, 16])
  v4 = permute(v3, [0, 2, 1])
  v5 = mul(v4, in2)
- v6 = sum(v5, [0])
+ v7 = permute(v5, [0, 2, 1])
+ v8 = sum(v7, [0], True)
+ v9 = Stored(values=v8)
+ v10 = permute(v9, [0, 2, 1])
+ v11 = squeeze(v10, [0])
+ v12 = clone(v11)""",
    )


def test_transpose_gathered_planes():
    found = changes("transpose_gathered_planes", lambda x, i: x.T[i], rand(16, 9), index(9, 20))
    assert_expected_inline(
        found,
        """\
  in0: float32[16, 9]
  in1: int64[20]
  v0 = permute(in0, [1, 0])
  v1 = CheckedIndex(index=in1, size=9, wraps=True)
- v2 = Gather(source=v0, dim=0, index=v1)
+ v3 = alias(v0)
+ v4 = permute(v3, [1, 0])
+ v5 = view(v4, [1, 16, 9])
+ v6 = Transposed(values=v5)
+ v7 = view(v6, [9, 16])
+ v8 = permute(v7, [1, 0])
+ v9 = permute(v8, [1, 0])
+ v10 = expand(v9, [9, 16])
+ v11 = Gather(source=v10, dim=0, index=v1)""",
    )


def test_store_rows_as_planes():
    found = changes("store_rows_as_planes", lambda x, i: x[i].T.contiguous(), rand(5, 16), index(5, 20))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
  v1 = Gather(source=in0, dim=0, index=v0)
  v2 = permute(v1, [1, 0])
  v3 = clone(v2)
+ v4 = view(v3, [1, 16, 20])
+ v5 = permute(v4, [0, 2, 1])
+ v6 = Transposed(values=v5)
+ v7 = view(v6, [16, 20])""",
    )


def test_transpose_reduced_planes():
    found = changes(
        "transpose_reduced_planes", lambda x, i, planes: summed(x, i, planes.T), rand(9, 16), index(9, 20), rand(16, 20)
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[16, 20]
  v0 = permute(in0, [1, 0])
  v1 = reshape(v0, [1, 20, 16])
+ v2 = alias(v1)
+ v3 = permute(v2, [0, 2, 1])
+ v4 = view(v3, [1, 16, 20])
+ v5 = Transposed(values=v4)
+ v6 = view(v5, [1, 20, 16])
+ v7 = permute(v6, [0, 2, 1])
+ v8 = permute(v7, [0, 2, 1])
+ v9 = expand(v8, [1, 20, 16])
+ v10 = permute(v9, [2, 0, 1])
+ v11 = clone(v10)
+ v12 = permute(v11, [1, 2, 0])""",
    )


def test_a_scatter_of_transposed_rows_is_a_scatter_of_rows():
    fn = lambda x, i: x.new_zeros(16, 9).index_add(1, i, x.T)
    assert "dim=0" in changes("scatter_rows_of_planes", fn, rand(40, 16), index(9, 40))


@pytest.mark.parametrize("columns", [4, 9])
def test_planes_are_not_transposed_for_a_small_part_of_a_gather(columns):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("gather_rows_of_planes", lambda x, i: x[:, i][:, :8] + 1, rand(16, columns), index(columns, 200))


def test_short_planes_are_transposed_only_if_they_are_gathered_often():
    assert "Transposed(" in changes("transpose_gathered_planes", lambda x, i: x.T[i], rand(16, 4), index(4, 20))
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("transpose_gathered_planes", lambda x, i: x.T[i], rand(16, 4), index(4, 5))


def test_planes_are_scattered_as_rows_if_they_are_multiplied_by_gathered_rows():
    args = leaf(16, 9), index(9, 40)
    assert "Transposed(" in changes("scatter_rows_of_planes", lambda x, i: x[:, i].softmax(1), *args)
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("scatter_rows_of_planes", lambda x, i: x[:, i] * 2, *args)


def test_rows_with_gaps_are_copied_and_not_transposed():
    found = changes("transpose_gathered_planes", lambda x, i: x[:, ::2][i], rand(9, 32), index(9, 200))
    assert "Stored(" in found and "Transposed(" not in found
