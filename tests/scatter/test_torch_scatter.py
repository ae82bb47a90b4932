"""`inductor_decomps.torch_scatter`, against each function's definition taken one group at a time."""

import inspect
import io
import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from harness.compare import FLOATS, assert_matches, eager, outputs_and_gradients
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


def test_no_offsets_give_no_segments():
    src, indptr = torch.zeros(0, 3, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    results = [torch_scatter.segment_csr(src, indptr, reduce=reduce) for reduce in ("sum", "mean", "min", "max")]
    for result in (*results, torch_scatter.gather_csr(src, indptr)):
        assert result.shape == torch.autograd.grad(result.sum(), src)[0].shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32, torch.int64, *FLOATS], ids=str)
def test_values_at_the_ends_of_a_dtype(dtype):
    if dtype.is_floating_point:
        ends = torch.tensor([torch.finfo(dtype).min, torch.finfo(dtype).max], dtype=dtype)
        ends = torch.nextafter(ends, torch.zeros_like(ends))
    else:
        ends = torch.tensor([torch.iinfo(dtype).min, torch.iinfo(dtype).max], dtype=dtype)
    for reduce in ("min", "max"):
        assert torch_scatter.segment_csr(ends, torch.tensor([0, 1, 2, 2]), reduce=reduce).tolist() == [
            *ends.tolist(),
            0,
        ]


def test_the_listed_differences():
    src, index = torch.tensor([0.0, 3, 5], requires_grad=True), torch.tensor([1, 1, 2])
    assert torch.autograd.grad(torch_scatter.scatter_mul(src, index).sum(), src)[0].tolist() == [3, 0, 1]
    assert torch.autograd.grad(torch_scatter.scatter_std(src, index)[2], src)[0].tolist() == [0, 0, 0]
    assert torch_scatter.scatter_mul(src[:0], index[:0], dim_size=1).tolist() == [1]
    assert torch_scatter.segment_sum_coo(src, index, torch.tensor([10.0, 20, 30])).tolist() == [10, 23, 35]
    assert torch_scatter.scatter_logsumexp(src, index, out=torch.full([3], -4.0))[0] == -4
    assert torch_scatter.scatter_logsumexp(torch.tensor([math.inf, 1]), index[:2]).tolist() == [0, math.inf]
    assert torch_scatter.segment_csr(src[:0], torch.tensor([0, 0]), torch.ones(1)).tolist() == [0]


def test_a_maximum_has_a_forward_derivative():
    src, tangent = torch.randn(2, len(INDEX), 8)
    _, got = torch.func.jvp(lambda src: torch_scatter.segment_csr(src, INDPTR, reduce="max"), (src,), (tangent,))
    assert_close(got, tangent.gather(0, by_definition("segment_max_csr", src)[1] % 9) * (INDPTR.diff() > 0)[:, None])


needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")


@needs_torchscript
@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize("name", torch_scatter.__all__)
def test_a_scripted_function_is_the_same_and_needs_only_torch(name):
    function = getattr(torch_scatter, name)
    torch.jit.save(torch.jit.script(function), file := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "inductor_decomps::" not in str(loaded.inlined_graph)
    src = torch.randn(GROUPS if name.startswith("gather") else len(INDEX), 8, requires_grad=True)
    rest = (INDPTR,) if "csr" in name else (INDEX.sort().values,) if "coo" in name else (INDEX, 0)
    arguments = inspect.signature(function).bind(src, *rest)
    arguments.apply_defaults()  # a saved function has none
    assert_matches(outputs_and_gradients(loaded, arguments.args), outputs_and_gradients(function, arguments.args))


UNDER_THE_OLD_NAME = """
import importlib, sys, torch
from inductor_decomps import torch_scatter
sys.modules["torch_scatter"] = torch_scatter
for module, name in [
    ("scatter", "scatter_sum"), ("segment_coo", "gather_coo"), ("segment_csr", "gather_csr"), ("utils", "broadcast"),
    ("composite", "scatter_std"), ("composite.std", "scatter_std"), ("composite.softmax", "scatter_log_softmax"),
    ("composite.logsumexp", "scatter_logsumexp"),
]:
    assert callable(getattr(importlib.import_module(f"torch_scatter.{module}"), name))
from torch_scatter import scatter, segment_coo, segment_csr
ones, index = torch.ones(2), torch.tensor([0, 0])
print(scatter(ones, index), segment_coo(ones, index), segment_csr(ones, torch.tensor([0, 2])))

if hasattr(torch.jit, "script"):  # or else PyG does not import
    import torch_geometric
    assert torch_geometric.typing.WITH_TORCH_SCATTER
    layer, x, edges = torch_geometric.nn.SAGEConv(3, 4, aggr="max"), torch.rand(5, 3), torch.randint(5, (2, 12))
    torch.testing.assert_close(torch.jit.script(layer)(x, edges), layer(x, edges))
"""


def test_other_packages_can_import_and_script_it_under_the_old_name():
    done = subprocess.run([sys.executable, "-c", UNDER_THE_OLD_NAME], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "tensor([2.]) tensor([2.]) tensor([2.])\n"), done.stderr[-2000:]
