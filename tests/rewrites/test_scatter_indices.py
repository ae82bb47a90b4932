"""The rewrites that bring every way of indexing to one."""

import pytest
import torch
from expecttest import assert_expected_inline
from torch.fx.experimental.proxy_tensor import make_fx

from harness.compare import check, run
from inductor_decomps import rules
from inductor_decomps.graph import driver
from inductor_decomps.scatter.rewrites import gathers
from tests import graphs
from tests.programs.compare import compiling
from tests.rewrites.support import REWRITES, changes, index, leaf, rand, summed
from tests.scatter.support import checked_on
from tests.stock.test_loops import HAS_VECTORS


def test_compact_index():
    found = changes(
        "compact_index",
        lambda x, i, rows: x.scatter_add(0, i[:, None].expand(20, 3), rows),
        rand(5, 3),
        index(5, 20),
        rand(20, 3),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 3]
  in1: int64[20]
  in2: float32[20, 3]
  v0 = unsqueeze(in1, 1)
  v1 = expand(v0, [20, 3])
- v2 = Scatter(base=in0, dim=0, index=v1, values=in2, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v3 = select(v1, 1, 0)
+ v4 = Scatter(base=in0, dim=0, index=v3, values=in2, reduce=sum, include_self=True, wraps=False, sums_apart=False)""",
    )


def test_sort_constant_indices():
    """A package's graph has its constants as attributes, as this one does. Dynamo would make an input of it."""
    constant, args = torch.tensor([3, 0, 3, 1, 4, 4, 0, 2, 3]), (rand(5, 16), rand(9, 16))
    fn, table = lambda x, rows: x.index_add(0, constant, rows), rules.load("scatter").decompositions
    module = make_fx(fn, table, "fake", _allow_non_fake_inputs=True)(*args)
    with graphs.changes("sort_constant_indices") as found:
        driver.run("scatter", {"": [REWRITES["sort_constant_indices"]]}, module.graph)
    module.recompile()
    torch.testing.assert_close(module(*args), fn(*args))
    assert found, "it changed nothing"
    assert_expected_inline(
        "\n".join(found),
        """\
  in0: float32[5, 16]
  in1: float32[9, 16]
- v0 = constant()
- v1 = Scatter(base=in0, dim=0, index=v0, values=in1, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v2 = constant()
+ v3 = constant()
+ v4 = constant()
+ v5 = held_index(v2, v3, v4)
+ v6 = Scatter(base=in0, dim=0, index=v5, values=in1, reduce=sum, include_self=True, wraps=False, sums_apart=False)""",
    )


def test_check_and_flatten_gather():
    found = changes("check_and_flatten_gather", lambda x, i: x[i], rand(5, 16), index(5, 4, 3))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[4, 3]
- v0 = index(in0, [in1])
+ v1 = view(in1, [12])
+ v2 = CheckedIndex(index=v1, size=5, wraps=True)
+ v3 = Gather(source=in0, dim=0, index=v2)
+ v4 = view(v3, [4, 3, 16])""",
    )


def test_flatten_batched_scatter():
    found = changes(
        "flatten_batched_scatter",
        lambda x, i, rows: x.scatter_add(1, i.expand_as(rows), rows),
        rand(2, 5, 8),
        index(5, 2, 7, 1),
        rand(2, 7, 8),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[2, 5, 8]
  in1: int64[2, 7, 1]
  in2: float32[2, 7, 8]
  v0 = expand(in1, [2, 7, 8])
  v1 = slice(v0, 2, 0, 1)
- v2 = Scatter(base=in0, dim=1, index=v1, values=in2, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v3 = view(in0, [10, 8])
+ v4 = view(v1, [2, 7])
+ v5 = view(v4, [14])
+ v6 = CheckedIndex(index=v5, size=5, wraps=False)
+ v7 = view(v6, [2, 7])
+ v8 = iota(2, start=0, step=1)
+ v9 = view(v8, [2, 1])
+ v10 = JoinedIndex(parts=[v9, v7], sizes=[2, 5])
+ v11 = view(v10, [14])
+ v12 = view(in2, [14, 8])
+ v13 = Scatter(base=v3, dim=0, index=v11, values=v12, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v14 = view(v13, [2, 5, 8])""",
    )


def test_compute_values_flat():
    found = changes(
        "compute_values_flat",
        lambda x, i, w: summed(x, i.flatten(), (x[i] * w).flatten(0, 1)),
        rand(5, 16),
        index(5, 4, 3),
        rand(4, 3, 1),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[4, 3]
  in2: float32[4, 3, 1]
  v0 = view(in1, [12])
  v1 = CheckedIndex(index=v0, size=5, wraps=True)
  v2 = Gather(source=in0, dim=0, index=v1)
- v3 = view(v2, [4, 3, 16])
- v4 = mul(v3, in2)
- v5 = view(v4, [12, 16])
  v6 = full([5, 16], 0)
  v7 = view(in1, [12])
- v8 = Scatter(base=v6, dim=0, index=v7, values=v5, reduce=sum, include_self=True, wraps=False, sums_apart=False)
+ v9 = view(in2, [12, 1])
+ v10 = mul(v2, v9)
+ v11 = Scatter(base=v6, dim=0, index=v7, values=v10, reduce=sum, include_self=True, wraps=False, sums_apart=False)""",
    )


def test_merge_equal_indices():
    found = changes(
        "merge_equal_indices", lambda x, edges: x[edges[0]] * x.exp()[edges[0]], rand(5, 16), index(5, 2, 4)
    )
    assert_expected_inline(
        found,
        """\
  in0: int64[2, 4]
- v0 = select(in0, 0, 0)
- v1 = CheckedIndex(index=v0, size=5, wraps=True)""",
    )


def test_mask_hashes():
    assert_expected_inline(
        changes("mask_hashes", lambda x, h: x[h % 8], rand(8, 16), index(99, 20)),
        """\
  in0: int64[20]
- v0 = remainder(in0, 8)
+ v1 = bitwise_and(in0, 7)""",
    )


PARTS_OF_GATHERS = {
    "rows": lambda x, i: x.index_select(0, i)[3:9:2] * 2,
    "features": lambda x, i: x.sin()[i][:, -2:] + 1,
    "planes": lambda x, i: x.mT.gather(1, (i[None] // 2).expand(16, -1))[1] * 2,
}


@pytest.mark.parametrize("name", PARTS_OF_GATHERS)
def test_only_what_a_slice_keeps_is_gathered(name):
    assert "Gather(" in changes("fold_crop", PARTS_OF_GATHERS[name], leaf(9, 16), index(9, 40))


def test_a_bad_index_raises_even_if_a_slice_drops_its_row():
    bad = index(9, 40).index_fill(0, torch.tensor(30), 9)
    with pytest.raises(IndexError):
        run(PARTS_OF_GATHERS["rows"], leaf(9, 16), bad)


def test_skip_zero_edges():
    found = changes("skip_zero_edges", PARTS_OF_GATHERS["rows"], leaf(9, 16), index(9, 40))
    assert "slice_scatter(" in found and "slice(in1, 0, 3, 8, 2)" in found


def test_the_zero_edges_of_a_forward_are_scattered_and_so_checked():
    fn = lambda v, i: v.new_zeros(9, 16).index_add(0, i, v.new_zeros(40, 16).slice_scatter(v, 0, 0, 4))
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("skip_zero_edges", fn, rand(4, 16), index(9, 40))


@pytest.mark.parametrize(
    "fn", [lambda x, i: x[0][i], lambda x, i: x[:, i].amax(1), lambda x, i: x[:1].gather(1, i[None])]
)
def test_narrow_rows_of_a_long_index_are_checked_first(fn):
    assert "CheckedIndex(" in changes("check_and_flatten_gather", fn, rand(3, 50), index(50, 20000))


@pytest.mark.parametrize(("step", "edges"), [(2, 20000), (1, 300)], ids=["sliced", "short"])
def test_other_narrow_gathers_stay_stocks(step, edges):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("check_and_flatten_gather", lambda x, i: x[i][::step] * 2, rand(50), index(50, edges))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gather_of_the_first_columns_has_the_right_gradient(dynamic):
    """The reference slices, because eager's gradient is wrong for an expanded index narrower than the source."""
    first_columns = lambda x, i: x.gather(0, i[:, None].expand(-1, 16))
    by_slicing = lambda x, i: x[:, :16][i]
    options = {"reference": by_slicing, "dynamic": dynamic, "also": [(leaf(9, 16), index(9, 30))] * dynamic}
    assert "slice(" in changes("cut_source_to_index", first_columns, leaf(50, 64), index(50, 20), **options)


def test_cut_source_to_index():
    fn = lambda x, i: x.gather(0, i[:, None].expand(-1, 16))
    assert_expected_inline(
        changes("cut_source_to_index", fn, rand(5, 20), index(5, 7)),
        """\
  in0: float32[5, 20]
  in1: int64[7]
  v0 = unsqueeze(in1, 1)
  v1 = expand(v0, [-1, 16])
- v2 = gather(in0, 0, v1)
+ v3 = slice(in0, 1, 0, 16)
+ v4 = gather(v3, 0, v1)""",
    )


@pytest.mark.parametrize("spread", [lambda i: i[:, :1].expand(-1, 20), lambda i: i], ids=["whole rows", "elements"])
def test_other_gathers_keep_their_source(spread):
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("cut_source_to_index", lambda x, i: x.gather(0, spread(i)), rand(5, 20), index(5, 7, 16))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_source_is_not_cut_to_a_width_that_depends_on_data():
    def fn(x, i, keep):
        return x.gather(0, i[:, None].expand(-1, keep.nonzero().shape[0]))

    with pytest.raises(AssertionError, match="changed nothing"):
        changes("cut_source_to_index", fn, rand(5, 20), index(5, 7), torch.arange(20) % 2 == 0)


def test_a_costly_source_is_computed_once_for_a_long_index():
    fn = lambda x, i: x.sigmoid()[i][::2] * 2
    assert "Gather(" in changes("check_and_flatten_gather", fn, rand(9000), index(9000, 40000))


@pytest.mark.parametrize(
    "fn",
    [lambda x, i: x.relu()[i][::2] * 2, lambda x, i: x.sigmoid()[i][:8] * 2],
    ids=["a cheap source", "a few reads"],
)
def test_other_sliced_gathers_of_elements_stay_in_stocks_loop(fn):
    with compiling("references"), graphs.changes("check_and_flatten_gather") as found:
        run(fn, rand(9000), index(9000, 40000))
    assert not found


def test_flipped_rows_are_stored_by_a_copy_of_ours():
    result = checked_on("generated", lambda x, i: x.flip(-1)[i].relu(), rand(9, 64), index(9, 200), fires=None)
    assert ("load_stepped<" in result.kernels[-1].source) == HAS_VECTORS


@pytest.fixture
def wide_vectors(monkeypatch):
    monkeypatch.setattr(gathers, "float_lanes", lambda: 16)


@pytest.mark.usefixtures("wide_vectors")
def test_check_while_gathering():
    found = changes("check_while_gathering", lambda x, i: x[i] * 2, rand(50, 3), index(50, 20000) - 9)
    assert "CheckedIndex(" in found and "= index(" in found


@pytest.mark.usefixtures("wide_vectors")
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_an_index_that_is_checked_while_gathering_is_refused_as_in_eager(dtype):
    fn, x, i = lambda x, i: x.index_select(1, i), rand(1, 50, 3), index(50, 20000).to(dtype)
    assert "= gather(" in changes("check_while_gathering", fn, x, i)
    assert len(check(fn, x, i, fires=None).kernels) == 1
    compiled = torch.compile(fn, backend="inductor_decomps")
    for bad in (-1, 50):
        i[-1] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
            compiled(x, i)


@pytest.mark.usefixtures("wide_vectors")
@pytest.mark.parametrize("dynamic", [False, True])
def test_an_index_that_counts_from_the_end_is_named_as_it_was_given(dynamic):
    fn, x, i = lambda x, i: x[i], rand(50, 16), index(100, 20000) - 50
    compiled = torch.compile(fn, backend="inductor_decomps", dynamic=dynamic)
    assert torch.equal(compiled(x, i), x[i])
    for bad in (-51, 50, -(2**63)):
        i[777] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for a dimension with size 50"):
            compiled(x, i)


CHECKED_FIRST = {
    "a slice, which would hide a bad index": (lambda x, i: x.index_select(0, i)[::2] * 2, rand, 3),
    "two slices of the same half": (lambda x, i: (y := x.index_select(0, i))[:10000] * y[1:10001], rand, 3),
    "a gather of some of its rows": (lambda x, i: x.index_select(0, i)[i[:9]], rand, 3),
    "an index that a gradient shares": (lambda x, i: x[i], leaf, 3),
    "an index that two gathers share": (lambda x, i: (x[i], x.flip(1)[i]), rand, 3),
    "rows that a kernel of ours reads": (lambda x, i: x.index_add(0, i.flip(0), x[i]), rand, 3),
    "long rows": (lambda x, i: x[i], rand, 65),
}


@pytest.mark.usefixtures("wide_vectors")
@pytest.mark.parametrize("case", CHECKED_FIRST)
def test_other_long_indices_are_checked_before_gathering(case):
    fn, make, width = CHECKED_FIRST[case]
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("check_while_gathering", fn, make(50, width), index(50, 20000))


@pytest.mark.usefixtures("wide_vectors")
def test_a_computed_table_is_stored_before_stock_gathers_from_it():
    assert "Stored(" in changes("check_while_gathering", lambda x, i: x.tanh()[i], rand(50, 3), index(50, 20000))


@pytest.mark.usefixtures("wide_vectors")
@pytest.mark.parametrize(("edges", "is_ours"), [(300, True), (20000, False)])
def test_the_features_of_many_edges_of_a_small_table_are_summed_by_stock(edges, is_ours):
    result = checked_on(
        "references", lambda x, i: (x[i[0]] * x[i[1]]).sum(1), rand(50, 16), index(50, 2, edges), fires=None
    )
    assert any("each edge's features" in each for each in result.strategies) == is_ours


@pytest.mark.parametrize(("threads", "is_stocks"), [(1, True), (2, False)])
def test_on_one_thread_stock_adds_values_while_it_saves_them(threads, is_stocks):
    fn = lambda x, i: x.new_zeros(9, 16).index_add(0, i, x.sigmoid())
    torch.set_num_threads(threads)
    result = check(fn, leaf(400, 16), index(9, 400), fires=None)
    with pytest.raises(IndexError, match="out of bounds"):
        torch.compile(fn, backend="inductor_decomps")(leaf(400, 16), index(9, 400) - 1)
    assert any("save its values and add them" in each for each in result.reasons) == is_stocks
