"""The rewrites that move work from the edges to the rows."""

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from tests import graphs
from tests.rewrites.support import changes, index, leaf, rand, summed


def test_multiply_before_gathering():
    found = changes("multiply_before_gathering", lambda x, i, w: x[i] @ w, rand(5, 16), index(5, 20), rand(16, 8))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[16, 8]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
- v1 = Gather(source=in0, dim=0, index=v0)
- v2 = mm(v1, in2)
+ v3 = slice(in2, 0, 0, 16)
+ v4 = view(in0, [5, 16])
+ v5 = mm(v4, v3)
+ v6 = Gather(source=v5, dim=0, index=v0)""",
    )


def test_sum_before_weight_gradient():
    found = changes("sum_before_weight_gradient", lambda x, i, w: x[i] @ w, rand(5, 16), index(5, 20), leaf(16, 8))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[20, 8]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
- v1 = Gather(source=in0, dim=0, index=v0)
- v2 = permute(v1, [1, 0])
- v3 = mm(v2, in2)
+ v4 = full([5, 8], 0)
+ v5 = Scatter(base=v4, dim=0, index=in1, values=in2, reduce=sum, include_self=True, wraps=True, sums_apart=False)
+ v6 = view(v5, [5, 8])
+ v7 = full([20, 1], 1)
+ v8 = full([5, 1], 0)
+ v9 = Scatter(base=v8, dim=0, index=in1, values=v7, reduce=sum, include_self=True, wraps=True, sums_apart=False)
+ v10 = gt(v9, 0)
+ v11 = expand(v10, [5, 1])
+ v12 = view(v11, [5, 1])
+ v13 = permute(v6, [1, 0])
+ v14 = view(in0, [5, 16])
+ v15 = scalar_tensor(0)
+ v16 = where(v12, v14, v15)
+ v17 = mm(v13, v16)
+ v18 = permute(v17, [1, 0])
+ v19 = clone(v18)""",
    )


def test_multiply_after_scattering():
    found = changes("multiply_after_scattering", lambda x, i, w: x[i] @ w, leaf(5, 16), index(5, 20), rand(16, 8))
    assert_expected_inline(
        found,
        """\
  in0: float32[20, 8]
  in1: float32[16, 8]
  in2: int64[20]
  v0 = permute(in1, [1, 0])
- v1 = mm(in0, v0)
  v2 = full([5, 16], 0.0)
- v3 = Scatter(base=v2, dim=0, index=in2, values=v1, reduce=sum, include_self=True, wraps=True, sums_apart=False)
+ v4 = full([5, 8], 0)
+ v5 = Scatter(base=v4, dim=0, index=in2, values=in0, reduce=sum, include_self=True, wraps=True, sums_apart=False)
+ v6 = view(v5, [5, 8])
+ v7 = full([20, 1], 1)
+ v8 = full([5, 1], 0)
+ v9 = Scatter(base=v8, dim=0, index=in2, values=v7, reduce=sum, include_self=True, wraps=True, sums_apart=False)
+ v10 = gt(v9, 0)
+ v11 = expand(v10, [5, 1])
+ v12 = view(v11, [5, 1])
+ v13 = slice(v0, 1, 0, 16)
+ v14 = mm(v6, v13)
+ v15 = scalar_tensor(0)
+ v16 = where(v12, v14, v15)
+ v17 = add(v2, v16)""",
    )


def test_multiply_only_used_columns():
    found = changes(
        "multiply_only_used_columns",
        lambda x, i, e, w: torch.cat([x[i], e], 1) @ w,
        leaf(5, 16),
        index(5, 20),
        leaf(20, 8),
        leaf(24, 8),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[20, 8]
  in1: float32[24, 8]
  v0 = permute(in1, [1, 0])
- v1 = mm(in0, v0)
- v2 = slice(v1, 1, 16, 24)
+ v3 = slice(v0, 1, 16, 24)
+ v4 = mm(in0, v3)
+ v5 = view(v4, [20, 8])""",
    )


def test_combine_before_gathering():
    found = changes("combine_before_gathering", lambda x, y, i: x[i] / y[i], rand(5, 16), rand(5, 16) + 1, index(5, 20))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
  in2: float32[5, 16]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
- v1 = Gather(source=in0, dim=0, index=v0)
- v2 = Gather(source=in2, dim=0, index=v0)
- v3 = div(v1, v2)
+ v4 = div(in0, in2)
+ v5 = Gather(source=v4, dim=0, index=v0)""",
    )


def test_compute_before_gathering():
    fn = lambda x, i, top: (x.index_select(1, i) - top).exp()
    found = changes("compute_before_gathering", fn, rand(3, 5), index(5, 20), rand(3, 1))
    assert_expected_inline(
        found,
        """\
  in0: float32[3, 5]
  in1: int64[20]
  in2: float32[3, 1]
  v0 = CheckedIndex(index=in1, size=5, wraps=False)
- v1 = Gather(source=in0, dim=1, index=v0)
- v2 = sub(v1, in2)
- v3 = exp(v2)
+ v4 = sub(in0, in2)
+ v5 = exp(v4)
+ v6 = Gather(source=v5, dim=1, index=v0)""",
    )


def test_a_row_that_no_edge_reads_spoils_nothing_when_it_is_computed_first():
    x = torch.tensor([[1.0], [torch.nan], [2.0], [1e30]]).repeat(1, 16).requires_grad_()
    assert "+" in changes("compute_before_gathering", lambda x, i: x[i].softmax(0), x, index(2, 20) * 2)


@pytest.mark.parametrize(
    ("fn", "edges"),
    [
        (lambda x, i: (x[i] * i[:, None]).exp(), 20),
        (lambda x, i: (x[i] - x[i.flip(0)]).exp(), 20),
        (lambda x, i: (x[i] * 9).long().sin(), 20),
        (lambda x, i: x[i].relu(), 20),
        (lambda x, i: x[i].exp(), 6),
    ],
    ids=["a weight for each edge", "two gathers", "integers", "nothing costly", "few edges"],
)
def test_work_that_stays_on_the_edges(fn, edges):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("compute_before_gathering", fn, rand(5, 16), index(5, edges))


def test_scatter_once_for_all_channels():
    found = changes(
        "scatter_once_for_all_channels", lambda x, i: summed(x, i, x.new_ones(20, 16)), rand(5, 16), index(5, 20)
    )
    assert_expected_inline(
        found,
        """\
  in0: int64[20]
  v0 = full([5, 16], 0)
  v1 = full([20, 16], 1)
- v2 = Scatter(base=v0, dim=0, index=in0, values=v1, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v3 = slice(v0, 1, 0, 1)
+ v4 = slice(v1, 1, 0, 1)
+ v5 = Scatter(base=v3, dim=0, index=in0, values=v4, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v6 = expand(v5, [5, 16])
+ v7 = clone(v6)""",
    )


def test_chain_scatters():
    found = changes(
        "chain_scatters",
        lambda x, i, j, a: summed(x, i, a) + summed(x, j, a),
        rand(9, 2),
        index(9, 7),
        index(9, 7),
        rand(7, 2),
    )
    assert_expected_inline(
        found,
        """\
  in0: int64[7]
  in1: float32[7, 2]
  in2: int64[7]
- v0 = full([9, 2], 0)
- v1 = Scatter(base=v0, dim=0, index=in0, values=in1, reduce=sum, include_self=True, wraps=False, sums_apart=False)
  v2 = full([9, 2], 0)
  v3 = Scatter(base=v2, dim=0, index=in2, values=in1, reduce=sum, include_self=True, wraps=False, sums_apart=False)
- v4 = add(v3, v1)
+ v5 = view(v3, [9, 2])
+ v6 = Scatter(base=v5, dim=0, index=in0, values=in1, reduce=sum, include_self=True, wraps=False, sums_apart=True)
+ v7 = view(v6, [9, 2])""",
    )


def test_add_sparse_gradients():
    def fn(table, tokens):
        return F.embedding_bag(tokens, table, sparse=True) * F.embedding_bag(tokens + 1, table, sparse=True)

    with graphs.changes("add_sparse_gradients") as found:
        torch.compile(fn, backend="inductor_decomps")(leaf(9, 4), index(8, 3, 2)).sum().backward()
    assert "SparseSum(" in found[0]
