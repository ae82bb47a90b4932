"""The rewrites that families share."""

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline

from tests.rewrites.support import changes, grid, image, index, leaf, rand, warp


def test_pin_compared_values():
    found = changes("pin_compared_values", lambda x, d: (x * d.exp()).amax(1), leaf(4, 3), rand(4, 1))
    assert_expected_inline(
        found,
        """\
  in0: float32[4, 1]
  v0 = exp(in0)
+ v1 = Stored(values=v0)  # saved""",
    )


def test_a_square_is_exact_and_other_powers_are_pinned():
    assert "Stored(" in changes("pin_compared_values", lambda x: (x**2.5).amax(1), leaf(4, 19))
    with pytest.raises(AssertionError, match="changed nothing"):
        changes("pin_compared_values", lambda x: x.square().amax(1), leaf(4, 19))


def test_snapshot_new_reads():
    found = changes("snapshot_new_reads", lambda x, i, w: x[i] * w, rand(5, 16), index(5, 20), leaf(20, 1))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[20]
+ v0 = Snapshot(source=in0)  # saved
+ v1 = CheckedIndex(index=in1, size=5, wraps=True)  # saved""",
    )


def test_snapshot_results():
    found = changes(
        "snapshot_results",
        lambda x, i, rows: x.index_add_(0, i, rows).clone(),
        rand(2000, 16),
        index(2000, 3),
        rand(3, 16),
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[2000, 16]
  in1: int64[3]
  in2: float32[3, 16]
  v0 = CheckedIndex(index=in1, size=2000, wraps=False)
  v1 = AddRows(base=in0, index=[v0], values=[in2], reuses_base=False, sums_apart=False)
+ v2 = Snapshot(source=v1)  # saved""",
    )


def test_merge_producers():
    found = changes("merge_producers", lambda x, grid: warp(x, (grid * 2 - 1).tanh()), image(), grid())
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 3, 4, 2]
  in1: float32[1, 2, 5, 6]
- v0 = mul(in0, 2)
- v1 = sub(v0, 1)
- v2 = tanh(v1)
- v3 = Sample(grid=[v2], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=False)
+ v4 = inlined_producer(in0)
+ v5 = Sample(grid=[v4], points=[3, 4], mode=bilinear, padding=zeros, units=edges, image=in1, channels_last=False)""",
    )


def test_reuse_size():
    found = changes("reuse_size", lambda x, i: x[i[1:]].sum(0), leaf(5, 16), index(5, 20), dynamic=True)
    first, *_ = found.split("\n\n")  # which sizes the later graphs take as inputs depends on the version of torch
    assert_expected_inline(
        first,
        """\
  in0: int64[n0]
  in1: size n1
  in2: size n2
  in3: size n0
  v0 = slice(in0, 0, 1, end)
- v1 = sym_size(v0, 0)
- v2 = full([in1, in2], 0)
+ v3 = add(-1, in3)""",
    )


def test_write_into_cat():
    found = changes(
        "write_into_cat", lambda x: torch.cat([F.interpolate(x, scale_factor=2), x.repeat(1, 1, 2, 2)], 1), image()
    )
    assert_expected_inline(
        found,
        """\
  in0: float32[1, 2, 5, 6]
  v0 = Resample(image=in0, filter=nearest, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=True, size=[10, 12], crop_start=[0, 0], crop_size=[10, 12], crop_step=[1, 1], excess=[0, 0])
  v1 = repeat(in0, [1, 1, 2, 2])
- v2 = cat([v0, v1], 1)
+ v3 = Concatenate(parts=[v0, v1], dim=1, in_place=[0])""",
    )


def test_store_broadcast_operand():
    fn = lambda table, i, scores: scores + table[i].T
    found = changes("store_broadcast_operand", fn, rand(5, 16), index(5, 9), rand(4, 16, 9))
    assert_expected_inline(
        found,
        """\
  in0: float32[5, 16]
  in1: int64[9]
  v0 = CheckedIndex(index=in1, size=5, wraps=True)
  v1 = Gather(source=in0, dim=0, index=v0)
  v2 = permute(v1, [1, 0])
+ v3 = alias(v2)
+ v4 = Stored(values=v3)
+ v5 = expand(v4, [16, 9])
+ v6 = permute(v5, [1, 0])
+ v7 = clone(v6)
+ v8 = permute(v7, [1, 0])""",
    )
