"""Each rewrite on a small graph: the nodes that it removes (-) and adds or marks (+). Values are checked against eager.

After an intended change, run with EXPECTTEST_ACCEPT=1.
"""

import pathlib
import re

import pytest
import torch
import torch.nn.functional as F
from expecttest import assert_expected_inline
from torch.fx.experimental.proxy_tensor import make_fx
from torchvision.ops import deform_conv2d

from harness.compare import check
from inductor_decomps import compiler, rules
from inductor_decomps.graph import driver
from inductor_decomps.hooks.compatibility import torch_version
from tests import graphs
from tests.conftest import full
from tests.programs.compare import compiling

REWRITES = {
    rewrite.name: rewrite
    for phase in compiler.pipeline(rules.NAMES)
    for _, stages in phase
    for stage in stages.values()
    for rewrite in stage
}


rand = torch.rand
leaf = lambda *shape, dtype=None: torch.rand(shape, dtype=dtype, requires_grad=True)
index = lambda rows, *shape: torch.randint(rows, shape)
image, grid = lambda: torch.rand(1, 2, 5, 6), lambda: torch.rand(1, 3, 4, 2)
warp = lambda x, grid: F.grid_sample(x, grid, align_corners=False)
summed = lambda x, index, rows: rows.new_zeros(len(x), rows.shape[1]).index_add(0, index, rows)


def changes(name, fn, *args, **options):
    with compiling("references"), graphs.changes() as found:
        check(fn, *args, fires=None, **options)
    assert found[name], f"{name} changed nothing"
    if torch_version() != (2, 14):
        pytest.skip("it fired, and the values are eager's; the graphs were recorded on torch 2.14")
    return "\n".join(found[name])


# This one only leaves a mark that `snapshot_new_reads` reads, and tests/programs/test_writes.py covers both.
SHOWN = sorted(REWRITES.keys() - {"note_saved_tensors"})


def test_every_rewrite_is_shown_here_and_listed_in_the_docs():
    page = (pathlib.Path(__file__).parents[1] / "docs" / "rewrites.md").read_text()
    assert [name for name in SHOWN if f"test_{name}" not in globals()] == []
    assert set(re.findall(r"(?m)^\| `(\w+)`", page)) == set(REWRITES)


@full
@pytest.mark.parametrize("name", SHOWN)
def test_switching_a_rewrite_off_fails_its_test(name):
    with (
        torch._inductor.config.patch(disabled_passes=f"decomps_{name}"),
        pytest.raises(AssertionError, match="nothing"),
    ):
        globals()[f"test_{name}"]()


def test_pin_compared_values():
    found = changes("pin_compared_values", lambda x, d: (x * d.exp()).amax(1), leaf(4, 3), rand(4, 1))
    assert_expected_inline(found, """+ v10 = Stored(values=v0)  # saved""")


def test_snapshot_new_reads():
    found = changes("snapshot_new_reads", lambda x, i, w: x[i] * w, rand(5, 16), index(5, 20), leaf(20, 1))
    assert_expected_inline(
        found,
        """\
+ v5 = Snapshot(source=in0)  # saved
+ v0 = CheckedIndex(index=in1, size=5, wraps=True)  # saved""",
    )


def test_snapshot_results():
    found = changes(
        "snapshot_results",
        lambda x, i, rows: x.index_add_(0, i, rows).clone(),
        rand(2000, 16),
        index(2000, 3),
        rand(3, 16),
    )
    assert_expected_inline(found, """+ v3 = Snapshot(source=v1)  # saved""")


def test_merge_producers():
    found = changes("merge_producers", lambda x, grid: warp(x, (grid * 2 - 1).tanh()), image(), grid())
    assert_expected_inline(
        found,
        """\
- v0 = mul(in0, 2)
- v1 = sub(v0, 1)
- v2 = tanh(v1)
- v3 = Sample(grid=[v2], points=[3, 4], mode=0, padding=0, units=0, image=in1, channels_last=False)
+ v4 = inlined_producer(in0)
+ v5 = Sample(grid=[v4], points=[3, 4], mode=0, padding=0, units=0, image=in1, channels_last=False)""",
    )


def test_reuse_size():
    found = changes("reuse_size", lambda x, i: x[i[1:]].sum(0), leaf(5, 16), index(5, 20), dynamic=True)
    assert_expected_inline(
        found,
        """\
- v1 = sym_size(v0, 0)
- v6 = full([in2, in3], 0)
+ v11 = add(-1, in0)
- v2 = sym_size(in4, 0)
- v11 = sym_size(v6, 1)
- v12 = sym_size(v6, 0)
- v15 = sym_size(v7, 0)
- v16 = sym_size(v7, 1)""",
    )


def test_join_before_reshaping():
    found = changes(
        "join_before_reshaping",
        lambda x, grid: torch.cat([warp(x, grid).view(1, -1), warp(x + 1, grid).view(1, -1)], 1),
        image(),
        grid(),
    )
    assert_expected_inline(
        found,
        """\
- v1 = reshape(v0, [1, -1])
- v4 = reshape(v3, [1, -1])
- v5 = cat([v1, v4], 1)
+ v6 = cat([v0, v3], 1)
+ v7 = reshape(v6, [1, 48])""",
    )


def test_write_into_cat():
    found = changes(
        "write_into_cat", lambda x: torch.cat([F.interpolate(x, scale_factor=2), x.repeat(1, 1, 2, 2)], 1), image()
    )
    assert_expected_inline(
        found,
        """\
- v2 = cat([v0, v1], 1)
+ v3 = Concatenate(parts=[v0, v1], dim=1, in_place=[0])""",
    )


def test_sample_constant_image():
    found = changes("sample_constant_image", lambda x, grid: warp(torch.ones_like(x), grid), image(), grid())
    assert_expected_inline(
        found,
        """\
- v0 = full([1, 2, 5, 6], 1)
- v1 = Sample(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=v0, channels_last=False)
+ v2 = Coverage(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, size=[1, 1, 5, 6], dtype=float32)
+ v3 = expand(v2, [1, 2, 3, 4])
+ v4 = clone(v3)""",
    )


def test_read_piece_of_samples():
    found = changes(
        "read_piece_of_samples",
        lambda x, grid: warp(torch.cat([x, torch.ones_like(x[:, :1])], 1), grid)[:, :-1] + 1,
        image(),
        grid(),
    )
    assert_expected_inline(
        found,
        """\
- v1 = Coverage(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, size=[1, 1, 5, 6], dtype=float32)
- v2 = expand(v1, [1, 1, 3, 4])
- v3 = cat([v0, v2], 1)
- v4 = slice(v3, 1, 0, -1)""",
    )


def test_compute_one_channel():
    found = changes(
        "compute_one_channel", lambda x, grid: x[..., :3, :4] * (warp(torch.ones_like(x), grid) > 0.9), image(), grid()
    )
    assert_expected_inline(
        found,
        """\
- v3 = expand(v2, [1, 2, 3, 4])
- v4 = clone(v3)
- v5 = gt(v4, 0.9)
+ v7 = gt(v2, 0.9)
+ v8 = expand(v7, [1, 2, 3, 4])
+ v9 = clone(v8)""",
    )


def test_fuse_theta_gradient():
    found = changes(
        "fuse_theta_gradient",
        lambda x, theta: warp(x, F.affine_grid(theta, [1, 2, 3, 4], False)),
        image().double(),
        leaf(1, 2, 3, dtype=torch.float64),
    )
    assert_expected_inline(
        found,
        """\
- v22 = SampleGridGradient(grid=[v20], points=[3, 4], mode=0, padding=0, units=0, image=in1, weight=in2)
- v23 = permute(v22, [0, 2, 3, 1])
- v24 = clone(v23)
- v25 = ThetaGradient(grad=v24, align_corners=False)
+ v26 = iota(4, start=0, step=1)
+ v27 = convert_element_type(v26, float64)
+ v28 = sub(v27, 1.5)
+ v29 = mul(v28, 0.5)
+ v30 = view(v29, [4])
+ v31 = iota(3, start=0, step=1)
+ v32 = convert_element_type(v31, float64)
+ v33 = sub(v32, 1.0)
+ v34 = mul(v33, 0.6666666666666666)
+ v35 = view(v34, [3, 1])
+ v36 = expand(v30, [3, 4])
+ v37 = expand(v35, [3, 4])
+ v38 = SampleThetaGradient(grid=[v20], points=[3, 4], mode=0, padding=0, units=0, image=in1, weight=in2, centres=[v36, v37])""",
    )


def test_spell_out_products():
    found = changes("spell_out_products", lambda x, grid, w: warp(x, grid) @ w, image(), grid(), rand(1, 2, 4, 1))
    assert_expected_inline(
        found,
        """\
- v5 = bmm(v2, v4)
+ v7 = unsqueeze(v2, 3)
+ v8 = unsqueeze(v4, 1)
+ v9 = mul(v7, v8)
+ v10 = sum(v9, [2])""",
    )


def test_fuse_weighted_sums():
    found = changes(
        "fuse_weighted_sums", lambda x, grid, w: (warp(x, grid) * w).sum(-1), image(), grid(), rand(1, 1, 3, 4)
    )
    assert_expected_inline(
        found,
        """\
- v0 = Sample(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=in0, channels_last=False)
- v1 = mul(v0, in2)
- v2 = sum(v1, [-1])
+ v3 = expand(in2, [1, 2, 3, 4])
+ v4 = SampleSum(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=in0, weight=v3)
+ v5 = clone(v4)
+ v6 = view(v5, [1, 2, 3])""",
    )


def test_share_weighted_sum_gradients():
    found = changes(
        "share_weighted_sum_gradients",
        lambda x, grid, w: (warp(x, grid) * w).sum(-1),
        image(),
        grid().requires_grad_(),
        leaf(1, 1, 3, 4),
    )
    assert_expected_inline(
        found,
        """\
- v4 = unsqueeze(in3, -1)
- v5 = expand(v4, [1, 2, 3, 4])
- v6 = mul(v5, in2)
- v7 = SampleDot(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=in0, weight=v5)
- v8 = SampleGridGradient(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=in0, weight=v6)
+ v11 = unsqueeze(in3, -1)
+ v12 = expand(v11, [1, 2, 3, 4])
+ v13 = expand(v12, [1, 2, 3, 4])
+ v14 = SampleGridGradientAndDot(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=in0, weight=v13)
+ v15 = slice(v14, 1, 2, 3)
+ v16 = expand(in2, [1, 2, 3, 4])
+ v17 = slice(v14, 1, 0, 2)
+ v18 = slice(v16, 1, 0, 1)
+ v19 = mul(v17, v18)
+ v20 = clone(v15)""",
    )


def test_split_grids():
    found = changes(
        "split_grids", lambda x, u, v: warp(x, torch.stack([u, v], -1)), image(), rand(1, 3, 4), rand(1, 3, 4)
    )
    assert_expected_inline(
        found,
        """\
- v2 = cat([v0, v1], -1)
- v3 = Sample(grid=[v2], points=[3, 4], mode=0, padding=0, units=0, image=in2, channels_last=False)
+ v4 = Sample(grid=[v0, v1], points=[3, 4], mode=0, padding=0, units=0, image=in2, channels_last=False)""",
    )


def test_prefer_channels_last():
    found = changes("prefer_channels_last", lambda x, grid: warp(x, grid).movedim(1, -1).contiguous(), image(), grid())
    assert_expected_inline(
        found,
        """\
- v0 = Sample(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=in0, channels_last=False)
+ v3 = Sample(grid=[in1], points=[3, 4], mode=0, padding=0, units=0, image=in0, channels_last=True)""",
    )


def test_recompute_grids():
    found = changes(
        "recompute_grids",
        lambda x, line: warp(x, (line + line.mT).tanh()[None, ..., None].expand(1, 4, 4, 2)),
        image().requires_grad_(),
        leaf(1, 4),
    )
    assert_expected_inline(
        found,
        """\
+ v0 = permute(in0, [1, 0])  # recomputed
+ v1 = add(in0, v0)  # recomputed
+ v2 = tanh(v1)  # recomputed
+ v3 = unsqueeze(v2, 0)  # recomputed
+ v4 = unsqueeze(v3, 3)  # recomputed
+ v5 = expand(v4, [1, 4, 4, 2])  # recomputed""",
    )


def test_recompute_columns():
    found = changes("recompute_columns", deform_conv2d, leaf(1, 2, 4, 4), leaf(1, 8, 3, 3), leaf(1, 2, 2, 2))
    assert_expected_inline(
        found,
        """\
+ v0 = view(in0, [1, 2, 4])  # recomputed
+ v1 = view(v0, [1, 1, -1])  # recomputed
+ v2 = expand(v1, [1, 1, 1, 8])  # recomputed
+ v3 = view(v2, [1, 1, 8])  # recomputed
+ v4 = view(in2, [1, 1, 4, 2, 3, 3])  # recomputed
+ v5 = view(v4, [1, 4, 2, 3, 3])  # recomputed
+ v6 = iota(4, start=0, step=1)  # recomputed
+ v7 = unsqueeze(v6, 1)  # recomputed
+ v8 = unsqueeze(v7, 2)  # recomputed
+ v9 = iota(3, start=0, step=1)  # recomputed
+ v10 = unsqueeze(v9, 1)  # recomputed
+ v11 = div(v8, 2)  # recomputed
+ v12 = iota(3, start=0, step=1)  # recomputed
+ v13 = remainder(v8, 2)  # recomputed
+ v14 = convert_element_type(v10, float32)  # recomputed
+ v15 = convert_element_type(v11, float32)  # recomputed
+ v16 = add(v14, v15)  # recomputed
+ v17 = select(v5, 2, 0)  # recomputed
+ v18 = add(v16, v17)  # recomputed
+ v19 = clamp_min(v18, -2)  # recomputed
+ v20 = clamp_max(v19, 33554432)  # recomputed
+ v21 = view(v20, [1, 12, 3])  # recomputed
+ v22 = unsqueeze(v21, 3)  # recomputed
+ v23 = convert_element_type(v12, float32)  # recomputed
+ v24 = convert_element_type(v13, float32)  # recomputed
+ v25 = add(v23, v24)  # recomputed
+ v26 = select(v5, 2, 1)  # recomputed
+ v27 = add(v25, v26)  # recomputed
+ v28 = clamp_min(v27, -2)  # recomputed
+ v29 = clamp_max(v28, 33554432)  # recomputed
+ v30 = view(v29, [1, 12, 3])  # recomputed
+ v31 = unsqueeze(v30, 3)  # recomputed
+ v32 = Sample(grid=[v31, v22], points=[12, 3], mode=0, padding=0, units=2, image=in1, channels_last=False)  # recomputed
+ v33 = view(v32, [1, 8, 9])  # recomputed
+ v34 = unsqueeze(v3, 3)  # recomputed
+ v35 = unsqueeze(v33, 1)  # recomputed
+ v36 = mul(v34, v35)  # recomputed
+ v39 = view(in3, [1, -1, 9])  # recomputed
+ v68 = view(in2, [1, 1, 4, 2, 3, 3])  # recomputed
+ v69 = view(v68, [1, 4, 2, 3, 3])  # recomputed
+ v70 = iota(4, start=0, step=1)  # recomputed
+ v71 = unsqueeze(v70, 1)  # recomputed
+ v72 = unsqueeze(v71, 2)  # recomputed
+ v73 = iota(3, start=0, step=1)  # recomputed
+ v74 = unsqueeze(v73, 1)  # recomputed
+ v75 = div(v72, 2)  # recomputed
+ v76 = iota(3, start=0, step=1)  # recomputed
+ v77 = remainder(v72, 2)  # recomputed
+ v78 = convert_element_type(v74, float32)  # recomputed
+ v79 = convert_element_type(v75, float32)  # recomputed
+ v80 = add(v78, v79)  # recomputed
+ v81 = select(v69, 2, 0)  # recomputed
+ v82 = add(v80, v81)  # recomputed
+ v83 = clamp_min(v82, -2)  # recomputed
+ v84 = clamp_max(v83, 33554432)  # recomputed
+ v85 = view(v84, [1, 12, 3])  # recomputed
+ v86 = unsqueeze(v85, 3)  # recomputed
+ v87 = convert_element_type(v76, float32)  # recomputed
+ v88 = convert_element_type(v77, float32)  # recomputed
+ v89 = add(v87, v88)  # recomputed
+ v90 = select(v69, 2, 1)  # recomputed
+ v91 = add(v89, v90)  # recomputed
+ v92 = clamp_min(v91, -2)  # recomputed
+ v93 = clamp_max(v92, 33554432)  # recomputed
+ v94 = view(v93, [1, 12, 3])  # recomputed
+ v95 = unsqueeze(v94, 3)  # recomputed
+ v96 = Sample(grid=[v95, v86], points=[12, 3], mode=0, padding=0, units=2, image=in1, channels_last=False)  # recomputed
+ v97 = view(v96, [1, 8, 9])  # recomputed
+ v98 = permute(v97, [0, 2, 1])  # recomputed
+ v99 = unsqueeze(v39, 3)  # recomputed
+ v100 = unsqueeze(v98, 1)  # recomputed
+ v101 = mul(v99, v100)  # recomputed""",
    )


def test_fold_crop():
    found = changes("fold_crop", lambda x: F.interpolate(x, scale_factor=2).relu()[..., 2:7] + 1, image())
    assert_expected_inline(
        found,
        """\
- v0 = Resample(image=in0, filter=nearest, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=True, size=[10, 12], crop_start=[0, 0], crop_size=[10, 12], excess=[0, 0])
- v1 = relu(v0)
- v2 = slice(v1, 3, 2, 7)
+ v4 = Resample(image=in0, filter=nearest, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=True, size=[10, 12], crop_start=[0, 2], crop_size=[10, 5], excess=[0, 0])
+ v5 = relu(v4)""",
    )


def test_fuse_reductions():
    found = changes(
        "fuse_reductions", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear").exp().sum(1), image()
    )
    assert_expected_inline(
        found,
        """\
- v0 = Resample(image=in0, filter=linear, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=False, size=[10, 12], crop_start=[0, 0], crop_size=[10, 12], excess=[0, 0])
- v1 = exp(v0)
- v2 = sum(v1, [1])
+ v3 = ReduceResampled(image=in0, filter=linear, scales=[2.0, 2.0], align_corners=False, transposed=False, general_kernel=False, size=[10, 12], crop_start=[0, 0], crop_size=[10, 12], excess=[0, 0], program=..., operands=[], numbers=[], results=[2])
+ v4 = v3[0]
+ v5 = clone(v4)
+ v6 = view(v5, [1, 10, 12])""",
    )


def test_follow_memory_order():
    found = changes("follow_memory_order", lambda x: F.interpolate(x.mT, (3, 2), mode="bilinear"), image())
    assert_expected_inline(
        found,
        """\
- v1 = Resample(image=v0, filter=linear, scales=[0.0, 0.0], align_corners=False, transposed=False, general_kernel=False, size=[3, 2], crop_start=[0, 0], crop_size=[3, 2], excess=[0, 0])
+ v2 = permute(v0, [0, 1, 3, 2])
+ v3 = Resample(image=v2, filter=linear, scales=[0.0, 0.0], align_corners=False, transposed=False, general_kernel=False, size=[2, 3], crop_start=[0, 0], crop_size=[2, 3], excess=[0, 0])
+ v4 = permute(v3, [0, 1, 3, 2])
+ v5 = clone(v4)""",
    )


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
- v2 = Scatter(base=in0, dim=0, index=v1, values=in2, reduce=sum, include_self=True, wraps=False)
+ v3 = select(v1, 1, 0)
+ v4 = Scatter(base=in0, dim=0, index=v3, values=in2, reduce=sum, include_self=True, wraps=False)""",
    )


def test_sort_constant_indices():
    """A package's graph has its constants as attributes, as this one does. Dynamo would make an input of it."""
    constant, args = torch.tensor([3, 0, 3, 1, 4, 4, 0, 2, 3]), (rand(5, 16), rand(9, 16))
    fn, table = lambda x, rows: x.index_add(0, constant, rows), rules.load("scatter").decompositions
    module = make_fx(fn, table, "fake", _allow_non_fake_inputs=True)(*args)
    with graphs.changes() as found:
        driver.run("scatter", {"": [REWRITES["sort_constant_indices"]]}, module.graph)
    module.recompile()
    torch.testing.assert_close(module(*args), fn(*args))
    assert found["sort_constant_indices"], "it changed nothing"
    assert_expected_inline(
        "\n".join(found["sort_constant_indices"]),
        """\
- v0 = constant()
- v1 = Scatter(base=in0, dim=0, index=v0, values=in1, reduce=sum, include_self=True, wraps=False)
+ v3 = constant()
+ v4 = constant()
+ v5 = constant()
+ v6 = held_index(v3, v4, v5)
+ v7 = Scatter(base=in0, dim=0, index=v6, values=in1, reduce=sum, include_self=True, wraps=False)""",
    )


def test_check_and_flatten_gather():
    found = changes("check_and_flatten_gather", lambda x, i: x[i], rand(5, 16), index(5, 4, 3))
    assert_expected_inline(
        found,
        """\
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
- v2 = Scatter(base=in0, dim=1, index=v1, values=in2, reduce=sum, include_self=True, wraps=False)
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
+ v13 = Scatter(base=v3, dim=0, index=v11, values=v12, reduce=sum, include_self=True, wraps=False)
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
- v4 = view(v3, [4, 3, 16])
- v5 = mul(v4, in2)
- v6 = view(v5, [12, 16])
- v8 = Scatter(base=v7, dim=0, index=v0, values=v6, reduce=sum, include_self=True, wraps=False)
+ v9 = view(in2, [12, 1])
+ v10 = mul(v3, v9)
+ v11 = Scatter(base=v7, dim=0, index=v0, values=v10, reduce=sum, include_self=True, wraps=False)""",
    )


def test_merge_equal_indices():
    found = changes(
        "merge_equal_indices", lambda x, edges: x[edges[0]] * x.exp()[edges[0]], rand(5, 16), index(5, 2, 4)
    )
    assert_expected_inline(
        found,
        """\
- v4 = select(in0, 0, 0)
- v5 = CheckedIndex(index=v4, size=5, wraps=True)""",
    )


def test_multiply_before_gathering():
    found = changes("multiply_before_gathering", lambda x, i, w: x[i] @ w, rand(5, 16), index(5, 20), rand(16, 8))
    assert_expected_inline(
        found,
        """\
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
- v1 = Gather(source=in0, dim=0, index=v0)
- v6 = permute(v1, [1, 0])
- v7 = mm(v6, in3)
+ v8 = full([5, 8], 0)
+ v9 = Scatter(base=v8, dim=0, index=in1, values=in3, reduce=sum, include_self=True, wraps=True)
+ v10 = view(v9, [5, 8])
+ v11 = full([20, 1], 1)
+ v12 = full([5, 1], 0)
+ v13 = Scatter(base=v12, dim=0, index=in1, values=v11, reduce=sum, include_self=True, wraps=True)
+ v14 = gt(v13, 0)
+ v15 = expand(v14, [5, 1])
+ v16 = view(v15, [5, 1])
+ v17 = permute(v10, [1, 0])
+ v18 = view(in0, [5, 16])
+ v19 = scalar_tensor(0)
+ v20 = where(v16, v18, v19)
+ v21 = mm(v17, v20)
+ v22 = permute(v21, [1, 0])
+ v23 = clone(v22)""",
    )


def test_multiply_after_scattering():
    found = changes("multiply_after_scattering", lambda x, i, w: x[i] @ w, leaf(5, 16), index(5, 20), rand(16, 8))
    assert_expected_inline(
        found,
        """\
- v6 = mm(in3, v5)
- v8 = Scatter(base=v7, dim=0, index=in1, values=v6, reduce=sum, include_self=True, wraps=True)
+ v10 = full([5, 8], 0)
+ v11 = Scatter(base=v10, dim=0, index=in1, values=in3, reduce=sum, include_self=True, wraps=True)
+ v12 = view(v11, [5, 8])
+ v13 = full([20, 1], 1)
+ v14 = full([5, 1], 0)
+ v15 = Scatter(base=v14, dim=0, index=in1, values=v13, reduce=sum, include_self=True, wraps=True)
+ v16 = gt(v15, 0)
+ v17 = expand(v16, [5, 1])
+ v18 = view(v17, [5, 1])
+ v19 = slice(v5, 1, 0, 16)
+ v20 = mm(v12, v19)
+ v21 = scalar_tensor(0)
+ v22 = where(v18, v20, v21)
+ v23 = add(v7, v22)""",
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
- v30 = mm(in4, v29)
- v31 = slice(v30, 1, 16, 24)
+ v46 = slice(v29, 1, 16, 24)
+ v47 = mm(in4, v46)
+ v48 = view(v47, [20, 8])""",
    )


def test_combine_before_gathering():
    found = changes("combine_before_gathering", lambda x, y, i: x[i] / y[i], rand(5, 16), rand(5, 16) + 1, index(5, 20))
    assert_expected_inline(
        found,
        """\
- v1 = Gather(source=in0, dim=0, index=v0)
- v2 = Gather(source=in2, dim=0, index=v0)
- v3 = div(v1, v2)
+ v4 = div(in0, in2)
+ v5 = Gather(source=v4, dim=0, index=v0)""",
    )


def test_scatter_once_for_all_channels():
    found = changes(
        "scatter_once_for_all_channels", lambda x, i: summed(x, i, x.new_ones(20, 16)), rand(5, 16), index(5, 20)
    )
    assert_expected_inline(
        found,
        """\
- v2 = Scatter(base=v1, dim=0, index=in1, values=v0, reduce=sum, include_self=True, wraps=False)
+ v3 = slice(v1, 1, 0, 1)
+ v4 = slice(v0, 1, 0, 1)
+ v5 = Scatter(base=v3, dim=0, index=in1, values=v4, reduce=sum, include_self=True, wraps=False)
+ v6 = expand(v5, [5, 16])
+ v7 = clone(v6)""",
    )


def test_compare_with_positions():
    found = changes("compare_with_positions", lambda x, i: x[i].max(1).values, leaf(5, 16), index(5, 4, 3))
    assert_expected_inline(
        found,
        """\
- v9 = full([4, 3, 16], 0)
- v10 = scatter(v9, 1, v8, v7)
+ v15 = convert_element_type(v8, int32)
+ v16 = iota(3, start=0, step=1)
+ v17 = view(v16, [3, 1])
+ v18 = eq(v15, v17)
+ v19 = scalar_tensor(0)
+ v20 = where(v18, v7, v19)""",
    )


def test_split_extreme_from_position():
    found = changes("split_extreme_from_position", lambda x, i: x[i].max(1), rand(5, 16), index(5, 4, 3))
    assert_expected_inline(
        found,
        """\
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
- v7 = full([20, 16], 0)
- v8 = slice_scatter(v7, v5, 1, 8, 9223372036854775807)
- v9 = full([20, 16], 0)
- v10 = slice_scatter(v9, v6, 1, 0, 8)
- v11 = add(v8, v10)
- v13 = Scatter(base=v12, dim=0, index=in1, values=v11, reduce=sum, include_self=True, wraps=True)
+ v15 = cat([v6, v5], 1)
+ v16 = Scatter(base=v12, dim=0, index=in1, values=v15, reduce=sum, include_self=True, wraps=True)""",
    )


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
- v2 = cat([v1, in2], 1)
- v4 = Scatter(base=v3, dim=0, index=in1, values=v2, reduce=sum, include_self=True, wraps=False)
+ v5 = slice(v3, 1, 0, 16)
+ v6 = slice(v3, 1, 16, 24)
+ v7 = Scatter(base=v5, dim=0, index=in1, values=v1, reduce=sum, include_self=True, wraps=False)
+ v8 = Scatter(base=v6, dim=0, index=in1, values=in2, reduce=sum, include_self=True, wraps=False)
+ v9 = cat([v7, v8], 1)""",
    )


def test_multiply_out_small_product():
    found = changes(
        "multiply_out_small_product", lambda x, i, e: x[i].view(20, 8, 2) @ e, rand(5, 16), index(5, 20), rand(20, 2, 3)
    )
    assert_expected_inline(
        found,
        """\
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
- v5 = view(v4, [20, 48])
- v7 = Scatter(base=v6, dim=0, index=in1, values=v5, reduce=sum, include_self=True, wraps=False)
+ v8 = view(v6, [5, 16, 3])
+ v9 = permute(v8, [0, 2, 1])
+ v10 = permute(v4, [0, 2, 1])
+ v11 = Scatter(base=v9, dim=0, index=in1, values=v10, reduce=sum, include_self=True, wraps=False)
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
- v1 = Gather(source=in0, dim=0, index=v0)
- v2 = view(v1, [20, 16, 3])
+ v6 = clone(in0)
+ v7 = view(v6, [5, 16, 3])
+ v8 = permute(v7, [0, 2, 1])
+ v9 = Stored(values=v8)
+ v10 = Gather(source=v9, dim=0, index=v0)
+ v11 = permute(v10, [0, 2, 1])
+ v12 = clone(v11)""",
    )


def test_gather_rows_of_planes():
    found = changes("gather_rows_of_planes", lambda x, i: x[:, i], rand(16, 9), index(9, 20))
    assert_expected_inline(
        found,
        """\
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
- v2 = full([9, 2], 0)
- v3 = Scatter(base=v2, dim=0, index=in2, values=in0, reduce=sum, include_self=True, wraps=False)
- v4 = add(v1, v3)
+ v5 = view(v1, [9, 2])
+ v6 = Scatter(base=v5, dim=0, index=in2, values=in0, reduce=sum, include_self=True, wraps=False)
+ v7 = view(v6, [9, 2])""",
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
- v4 = Scatter(base=v0, dim=1, index=in2, values=v3, reduce=sum, include_self=True, wraps=False)
+ v5 = permute(v0, [1, 0])
+ v6 = permute(v3, [1, 0])
+ v7 = view(in2, [24])
+ v8 = CheckedIndex(index=v7, size=9, wraps=False)
+ v9 = view(v8, [24])
+ v10 = iota(1, start=0, step=1)
+ v11 = view(v10, [1])
+ v12 = JoinedIndex(parts=[v11, v9], sizes=[1, 9])
+ v13 = Scatter(base=v5, dim=0, index=v12, values=v6, reduce=sum, include_self=True, wraps=False)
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
+ v4 = view(v3, [1, 16, 20])  # recomputed
+ v5 = permute(v4, [0, 2, 1])  # recomputed
+ v6 = Transposed(values=v5)  # recomputed
+ v7 = view(v6, [16, 20])  # recomputed""",
    )


def test_transpose_reduced_planes():
    found = changes(
        "transpose_reduced_planes", lambda x, i, planes: summed(x, i, planes.T), rand(9, 16), index(9, 20), rand(16, 20)
    )
    assert_expected_inline(
        found,
        """\
+ v10 = alias(v5)  # recomputed
+ v11 = permute(v10, [0, 2, 1])  # recomputed
+ v12 = view(v11, [1, 16, 20])  # recomputed
+ v13 = Transposed(values=v12)  # recomputed
+ v14 = view(v13, [1, 20, 16])  # recomputed
+ v15 = permute(v14, [0, 2, 1])  # recomputed
+ v16 = permute(v15, [0, 2, 1])  # recomputed
+ v17 = expand(v16, [1, 20, 16])  # recomputed
+ v18 = permute(v17, [2, 0, 1])  # recomputed
+ v19 = clone(v18)  # recomputed
+ v20 = permute(v19, [1, 2, 0])  # recomputed""",
    )


def test_plan_scatters():
    found = changes(
        "plan_scatters", lambda x, i, rows: x.index_add(0, i, rows), rand(9, 16), index(9, 20), rand(20, 16)
    )
    assert_expected_inline(
        found,
        """\
- v0 = Scatter(base=in0, dim=0, index=in1, values=in2, reduce=sum, include_self=True, wraps=False)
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
+ v1 = Gather(source=in0, dim=0, index=v0)  # recomputed
+ v7 = Gather(source=in0, dim=0, index=v6)  # recomputed
+ v9 = mul(v7, v8)  # recomputed
+ v10 = view(v9, [1, 20, 16])  # recomputed
+ v14 = Gather(source=in3, dim=0, index=v0)  # recomputed
+ v15 = expand(v14, [20, 16])  # recomputed
+ v16 = mul(v15, v1)  # recomputed
+ v19 = Gather(source=in3, dim=0, index=v6)  # recomputed
+ v20 = expand(v19, [20, 16])  # recomputed
+ v21 = mul(v20, v8)  # recomputed
+ v22 = view(v21, [1, 20, 16])  # recomputed""",
    )


def test_store_narrow_rows():
    found = changes(
        "store_narrow_rows",
        lambda a, i: (scores := a.index_select(0, i).exp()) / scores.sum(),
        rand(5, 4),
        index(5, 20),
    )
    assert_expected_inline(found, """+ v5 = StoredAcrossEdges(values=v2)  # recomputed""")


def test_store_broadcast_operand():
    fn = lambda table, i, scores: scores + table[i].T
    found = changes("store_broadcast_operand", fn, rand(5, 16), index(5, 9), rand(4, 16, 9))
    assert_expected_inline(
        found,
        """\
+ v4 = alias(v2)  # recomputed
+ v5 = Stored(values=v4)  # recomputed
+ v6 = expand(v5, [16, 9])  # recomputed
+ v7 = permute(v6, [1, 0])  # recomputed
+ v8 = clone(v7)  # recomputed
+ v9 = permute(v8, [1, 0])  # recomputed""",
    )


def test_sum_features():
    found = changes("sum_features", lambda x, i, j: (x[i] * x[j]).sum(1), rand(5, 16), index(5, 20), index(5, 20))
    assert_expected_inline(
        found,
        """\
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
    assert_expected_inline(found, """+ v15 = Stored(values=v0)""")


def test_carry_payloads():
    found = changes("carry_payloads", lambda x, i, j: summed(x, i, x[j]), rand(5, 16), index(5, 20), index(5, 20))
    assert_expected_inline(
        found,
        """\
- v1 = SortEdges(index=v0, rows=5, is_sorted=False)
- v2 = v1[0]
- v3 = v1[1]
- v5 = Reordered(values=v4, order=v3)
+ v12 = SortPayloads(index=v0, rows=5, payloads=[v4], with_order=False)
+ v13 = v12[0]
+ v14 = v12[1]""",
    )


def test_assign_in_place():
    def fn(x, i, rows):
        x[:8] = 0
        return x.index_add_(0, i, rows)

    found = changes("assign_in_place", fn, rand(2000, 16), index(2000, 3), rand(3, 16))
    assert_expected_inline(
        found,
        """\
- v3 = slice_scatter(in0, v2, 0, 0, 8)
+ v7 = AssignSlice(base=in0, values=v2, dim=0, start=0, end=8, step=1)""",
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
- v1 = AddRows(base=in0, index=[v0], values=[in2], reuses_base=False)
- v3 = AddRows(base=v1, index=[v2], values=[in2], reuses_base=False)
+ v4 = AddRows(base=in0, index=[v0, v2], values=[in2, in2], reuses_base=False)""",
    )


def test_reuse_base():
    found = changes(
        "reuse_base", lambda x, i, rows: x.index_add_(0, i, rows), rand(2000, 16), index(2000, 3), rand(3, 16)
    )
    assert_expected_inline(
        found,
        """\
- v1 = AddRows(base=in0, index=[v0], values=[in2], reuses_base=False)
+ v3 = AddRows(base=in0, index=[v0], values=[in2], reuses_base=True)""",
    )
