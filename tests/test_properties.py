"""Random shapes, strides, dtypes, options, producers and consumers. THOROUGH=1 runs many more."""

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from harness.compare import FLOATS, LAYOUTS, check
from tests.conftest import full_on

SIZES = st.sampled_from([5, 17, 1, 2, 3, 8, 9, 33])
CHANNELS = st.sampled_from([3, 1, 2, 4, 8, 21])
# These are exact in every dtype, so they add no error of their own.
PRODUCERS = st.sampled_from(
    [
        lambda x: x,
        lambda x: x * 0.5,
        lambda x: x.relu(),
        lambda x: x.flip(-1),
        lambda x: x[:, :1].expand_as(x),
        lambda x: F.pad(x[..., 1:], (1, 0)),
        lambda x: torch.cat([x[:, 1:], x[:, :1]], 1),
        lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    ]
)
CONSUMERS = st.sampled_from(
    [
        lambda y: y,
        lambda y: (y, y * 2),
        lambda y: y.flatten(1) * 2,
        lambda y: y.mul_(2).transpose(0, -1).contiguous(),
        lambda y: (y[..., ::2] * 2, y[..., 1:] * 4),
        lambda y: y[..., None].expand(*y.shape, 2) * 2,
    ]
)


def tensor(data, shape, dtype, train):
    torch.manual_seed(data.draw(st.integers(0, 999)))
    values = torch.randn(shape).to(dtype)
    if not train and values.numel() and data.draw(st.booleans()):
        values.view(-1)[values.numel() // 2] = torch.nan
    return LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))](values).requires_grad_(train)


def verify(data, op, first, *rest, target):
    before, after = data.draw(PRODUCERS), data.draw(CONSUMERS)

    def fn(first, *rest):
        # A view's strides are not the plugin's business; a flat copy has none to compare.
        return [t.flatten().clone() for t in torch.utils._pytree.tree_leaves(after(op(before(first), *rest)))]

    result = check(fn, first, *rest, fires=None, target=target, dynamic=data.draw(st.booleans()))
    assert result.decisions or 0 in (t.numel() for t in (first, *rest))


@given(data=st.data())
@full_on("triton")
def test_warps(target, data):
    rank, dtype, train = (
        data.draw(st.sampled_from([2, 2, 3])),
        data.draw(st.sampled_from(FLOATS)),
        data.draw(st.booleans()),
    )
    mode = data.draw(st.sampled_from(["bilinear", "nearest", "bicubic"][: 5 - rank]))
    padding, align = data.draw(st.sampled_from(["zeros", "border", "reflection"])), data.draw(st.booleans())
    batch, sizes = data.draw(st.sampled_from([2, 1, 2, 0])), st.lists(SIZES, min_size=rank, max_size=rank)
    x = tensor(data, (batch, data.draw(CHANNELS), *data.draw(sizes)), dtype, train)
    grid = tensor(data, (batch, *data.draw(sizes), rank), dtype, True).requires_grad_(train)
    verify(data, lambda x, grid: F.grid_sample(x, grid, mode, padding, align), x, grid, target=target)


@given(data=st.data())
@full_on("triton")
def test_resizes(target, data):
    mode, rank = data.draw(
        st.sampled_from([("bilinear", 2), ("bicubic", 2), ("linear", 1), ("trilinear", 3), ("nearest", 2)])
    )
    sizes = st.lists(SIZES, min_size=rank, max_size=rank)
    options = {"mode": mode, "size": data.draw(sizes)}
    if mode != "nearest":
        options |= {"align_corners": data.draw(st.booleans()), "antialias": rank == 2 and data.draw(st.booleans())}
    shape = (data.draw(st.sampled_from([2, 1, 2, 0])), data.draw(CHANNELS), *data.draw(sizes))
    # Eager multiplies some taps by zero that the plugin skips, so a NaN may spread less; test_values.py covers that.
    x = tensor(data, shape, data.draw(st.sampled_from(FLOATS)), True).requires_grad_(data.draw(st.booleans()))
    verify(data, lambda x: F.interpolate(x, **options), x, target=target)


@given(data=st.data())
@full_on("triton")
def test_scatters(target, data):
    shape, dtype = data.draw(st.lists(SIZES, min_size=2, max_size=3)), data.draw(st.sampled_from(FLOATS[:2]))
    dim, rows, train = data.draw(st.integers(0, len(shape) - 1)), data.draw(SIZES), data.draw(st.booleans())
    reduce, own = data.draw(st.sampled_from(["sum", "mean", "amax", "amin"])), data.draw(st.booleans())
    values, base = (
        tensor(data, shape, dtype, train),
        tensor(data, [*shape[:dim], rows, *shape[dim + 1 :]], dtype, train),
    )
    varies = [size if d == dim or data.draw(st.integers(0, 4)) == 4 else 1 for d, size in enumerate(shape)]

    def op(values, base, index):
        result = base.scatter_reduce(dim, index.expand(shape), values, reduce, include_self=own)
        return result.clone()  # a consumer may overwrite it, and an extreme's gradient needs it

    verify(data, op, values, base, torch.randint(rows, varies), target=target)
