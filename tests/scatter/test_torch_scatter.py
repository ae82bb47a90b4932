"""`inductor_decomps.torch_scatter`, against each function's definition taken one group at a time."""

import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from harness.compare import assert_matches, eager, outputs_and_gradients
from inductor_decomps import torch_scatter
from tests.conftest import full, needs_triton
from tests.scatter.support import checked_on

INDEX, INDPTR, GROUPS = torch.tensor([3, 0, 3, 1, 3, 0, 1, 3, 2]), torch.tensor([1, 3, 3, 6, 7, 8]), 5
OWNERS = torch.tensor([-1, 0, 0, 2, 2, 2, 3, 4, -1])  # by INDPTR
REDUCTIONS = [name for name in torch_scatter.__all__ if not name.startswith("gather")]


def by_definition(name, src):
    """Along dimension 0."""
    kind = name.removeprefix("scatter").removeprefix("segment").removesuffix("_coo").removesuffix("_csr").strip("_")
    index = OWNERS if "csr" in name else INDEX.sort().values if "coo" in name else INDEX
    groups = [(index == group).nonzero()[:, 0] for group in range(GROUPS)]
    each = lambda f, empty: torch.stack([f(at) if len(at) else torch.full(src.shape[1:], empty) for at in groups])
    if "softmax" in kind:
        return torch.cat([getattr(src[at], kind)(0) for at in groups])[torch.cat(groups).argsort()]
    if kind in ("max", "min"):
        first = each(lambda at: at[getattr(src[at], f"arg{kind}")(0)], len(src))
        return torch.cat([src, torch.zeros_like(src[:1])]).gather(0, first), first
    if kind == "std":
        spread = lambda at: (src[at] - src[at].mean(0)).square().sum(0) / (len(at) - 1 + 1e-6)
        return each(lambda at: spread(at).sqrt() if len(at) > 1 else 0 * src[0], 0.0)
    method = {"": "sum", "add": "sum", "mul": "prod"}.get(kind, kind)
    return each(lambda at: getattr(src[at], method)(0), float(kind == "mul"))


def call(name, src, index=None, groups=GROUPS):
    function = getattr(torch_scatter, name)
    if "csr" in name:
        return function(src, INDPTR if index is None else index)
    index = INDEX if index is None else index
    return (
        function(src, index.sort().values, dim_size=groups)
        if "coo" in name
        else function(src, index, 0, dim_size=groups)
    )


def values():
    return torch.randn(len(INDEX), 8, requires_grad=True)


BUILT = ("scatter_max", "scatter_softmax", "segment_mean_csr")


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, "references") for name in REDUCTIONS]
    + [pytest.param(name, "cpp", marks=[] if name in BUILT else [full]) for name in REDUCTIONS]
    + [pytest.param(name, "triton", marks=needs_triton) for name in BUILT],
)
def test_each_reduction_in_eager_and_on_our_kernels(name, mode):
    src, want = values(), lambda src: by_definition(name, src)
    assert_matches(outputs_and_gradients(lambda src: call(name, src), [src]), eager(want, [src]))
    checked_on(mode, lambda src: call(name, src), src, reference=want, fires="held plan" if "csr" in name else "")


@pytest.mark.parametrize("name", [pytest.param(each, marks=[] if "max" in each else full) for each in REDUCTIONS])
def test_changing_sizes_and_an_inferred_number_of_groups_compile_once(name):
    def arguments(count):
        index = torch.randint(count // 3, (count,))
        offsets = torch.cat([index[: count // 4].sort().values, torch.tensor([count])])
        return torch.randn(count, 8, requires_grad=True), offsets if "csr" in name else index

    with torch._dynamo.config.patch(error_on_recompile=True):
        fn = lambda src, index: call(name, src, index, None)
        checked_on("references", fn, *arguments(20), also=[arguments(47)], fires="", dynamic=True)


@pytest.mark.parametrize("name", ["scatter_max", "scatter_min", "segment_max_coo", "segment_min_csr"])
def test_the_first_of_equal_extremes_has_the_whole_gradient(name):
    src = torch.zeros(len(INDEX), 8, requires_grad=True)
    checked_on("references", lambda src: call(name, src), src, reference=lambda src: by_definition(name, src), fires="")


@pytest.mark.parametrize("fill", [-math.inf, 0.0])
@pytest.mark.parametrize("name", [n for n in REDUCTIONS if n.startswith("scatter") and n != "scatter_std"])
def test_a_group_of_infinities_or_zeros_gives_no_nan(name, fill):
    src = values().detach().index_fill(0, torch.tensor([1, 5, 8]), fill).requires_grad_()
    results = checked_on("references", lambda src: call(name, src), src, fires="").results
    assert not any(result.isnan().any() for result in results)


def test_torch_scatters_values_where_nothing_is_finite():
    src, index = torch.tensor([-math.inf, -math.inf, math.nan, 2.0]), torch.tensor([0, 0, 1, 1])
    assert [each.tolist() for each in torch_scatter.scatter_max(src, index, dim_size=3)] == [[0, 2, 0], [4, 3, 4]]
    assert torch_scatter.scatter_logsumexp(src[:2], index[:2], dim_size=2).tolist() == [0, 0]


def test_the_last_dimension_is_the_default_and_indices_broadcast():
    src, index = torch.randn(2, 9, 3), torch.randint(4, (2, 9))
    each_item = torch.stack([torch.zeros(4, 3).index_add(0, own, item) for item, own in zip(src, index)])
    assert_close(torch_scatter.scatter(src, index, 1, dim_size=4), each_item)
    assert_close(torch_scatter.scatter(src.mT, index[0], dim_size=4)[0], each_item[0].T)
    assert_close(torch_scatter.scatter(src[:, :0], index[:, :0], 1), torch.zeros(2, 0, 3))


@pytest.mark.parametrize("name", ["segment_sum_csr", "segment_mean_csr", "segment_max_csr"])
def test_offsets_for_each_item_of_a_batch(name):
    function, indptr = getattr(torch_scatter, name), torch.tensor([[0, 2, 2, 9], [1, 4, 8, 8]])
    leaves = torch.utils._pytree.tree_leaves
    apart = lambda src: [torch.stack(each) for each in zip(*(leaves(function(*item)) for item in zip(src, indptr)))]
    src = torch.randn(2, 9, 8, requires_grad=True)
    checked_on("references", lambda src: function(src, indptr), src, reference=apart, fires="held plan")


def test_out_is_updated_in_place_and_offsets_overwrite_it():
    def fn(src, out):
        sums, maxima, overwritten = out.clone(), out.clone(), out.clone()
        torch_scatter.scatter_sum(src, INDEX, 0, out=sums)
        _, positions = torch_scatter.scatter_max(src, INDEX, 0, out=maxima)
        torch_scatter.segment_csr(src, INDPTR, out=overwritten)
        return sums, maxima, positions, overwritten

    def want(src, out):
        top, first = by_definition("scatter_max", src)
        wins = (top > out) & (first < len(src))
        return (
            out + by_definition("scatter", src),
            top.where(wins, out),
            first.where(wins, 9),
            by_definition("segment_csr", src),
        )

    checked_on("references", fn, values(), torch.randn(GROUPS, 8), reference=want, fires="")


def test_gathers():
    def fn(src, out):
        whole = torch_scatter.gather_csr(src, torch.tensor([0, 2, 2, 6, 9, 9]) + 0 * INDPTR)
        return torch_scatter.gather_coo(src, INDEX), whole, torch_scatter.gather_csr(src, INDPTR, out.clone())

    want = lambda src, out: (src[INDEX], src[[0, 0, 2, 2, 2, 2, 3, 3, 3]], src[OWNERS].where(OWNERS[:, None] >= 0, out))
    checked_on(
        "references", fn, torch.randn(GROUPS, 8, requires_grad=True), torch.randn(9, 8), reference=want, fires=""
    )


def test_integer_means_round_as_torch_scatters_do():
    src, index = torch.tensor([-3, -4]), torch.tensor([0, 0])
    assert [torch_scatter.scatter_mean(src, index).item(), torch_scatter.segment_mean_coo(src, index).item()] == [
        -4,
        -3,
    ]


@pytest.mark.parametrize("compiled", [False, True])
def test_bad_arguments_raise(compiled):
    wrap = lambda fn: torch.compile(fn, backend="inductor_decomps") if compiled else fn
    with pytest.raises((IndexError, RuntimeError), match="index 3 is out of bounds"):
        wrap(torch_scatter.scatter_sum)(torch.rand(9), INDEX, dim_size=3)
    with pytest.raises(IndexError, match="never decrease"):
        wrap(torch_scatter.segment_csr)(torch.rand(9), torch.tensor([0, 5, 12]))
    with pytest.raises(ValueError, match="unknown reduction 'median'"):
        wrap(torch_scatter.scatter)(torch.rand(9), INDEX, reduce="median")


def test_another_package_can_import_it_under_the_old_name():
    script = """
import sys, torch, inductor_decomps.torch_scatter
sys.modules["torch_scatter"] = inductor_decomps.torch_scatter
from torch_scatter import scatter
from torch_scatter.composite import scatter_softmax
from torch_scatter.utils import broadcast
print(scatter(torch.ones(2), torch.tensor([0, 0])), scatter_softmax(torch.ones(2), torch.tensor([0, 0])))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert output == "tensor([2.]) tensor([0.5000, 0.5000])\n"
