"""What a warp's backward computes again."""

from expecttest import assert_expected_inline
from torchvision.ops import deform_conv2d

from tests.rewrites.support import changes, image, leaf, warp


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
  in0: float32[1, 4]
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
  in0: float32[1, 2, 2, 2]
  in1: float32[1, 8, 3, 3]
  in2: float32[1, 2, 4, 4]
  in3: float32[1, 1, 3, 3]
+ v0 = view(in0, [1, 2, 4])  # recomputed
+ v1 = view(v0, [1, 1, -1])  # recomputed
+ v2 = expand(v1, [1, 1, 1, 8])  # recomputed
+ v3 = view(v2, [1, 1, 8])  # recomputed
+ v4 = view(in1, [1, 1, 4, 2, 3, 3])  # recomputed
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
+ v32 = Sample(grid=[v31, v22], points=[12, 3], mode=bilinear, padding=zeros, units=pixels, image=in2, channels_last=False)  # recomputed
+ v33 = view(v32, [1, 8, 9])  # recomputed
+ v34 = unsqueeze(v3, 3)  # recomputed
+ v35 = unsqueeze(v33, 1)  # recomputed
+ v36 = mul(v34, v35)  # recomputed
+ v37 = view(in3, [1, -1, 9])  # recomputed
+ v38 = view(in1, [1, 1, 4, 2, 3, 3])  # recomputed
+ v39 = view(v38, [1, 4, 2, 3, 3])  # recomputed
+ v40 = iota(4, start=0, step=1)  # recomputed
+ v41 = unsqueeze(v40, 1)  # recomputed
+ v42 = unsqueeze(v41, 2)  # recomputed
+ v43 = iota(3, start=0, step=1)  # recomputed
+ v44 = unsqueeze(v43, 1)  # recomputed
+ v45 = div(v42, 2)  # recomputed
+ v46 = iota(3, start=0, step=1)  # recomputed
+ v47 = remainder(v42, 2)  # recomputed
+ v48 = convert_element_type(v44, float32)  # recomputed
+ v49 = convert_element_type(v45, float32)  # recomputed
+ v50 = add(v48, v49)  # recomputed
+ v51 = select(v39, 2, 0)  # recomputed
+ v52 = add(v50, v51)  # recomputed
+ v53 = clamp_min(v52, -2)  # recomputed
+ v54 = clamp_max(v53, 33554432)  # recomputed
+ v55 = view(v54, [1, 12, 3])  # recomputed
+ v56 = unsqueeze(v55, 3)  # recomputed
+ v57 = convert_element_type(v46, float32)  # recomputed
+ v58 = convert_element_type(v47, float32)  # recomputed
+ v59 = add(v57, v58)  # recomputed
+ v60 = select(v39, 2, 1)  # recomputed
+ v61 = add(v59, v60)  # recomputed
+ v62 = clamp_min(v61, -2)  # recomputed
+ v63 = clamp_max(v62, 33554432)  # recomputed
+ v64 = view(v63, [1, 12, 3])  # recomputed
+ v65 = unsqueeze(v64, 3)  # recomputed
+ v66 = Sample(grid=[v65, v56], points=[12, 3], mode=bilinear, padding=zeros, units=pixels, image=in2, channels_last=False)  # recomputed
+ v67 = view(v66, [1, 8, 9])  # recomputed
+ v68 = permute(v67, [0, 2, 1])  # recomputed
+ v69 = unsqueeze(v37, 3)  # recomputed
+ v70 = unsqueeze(v68, 1)  # recomputed
+ v71 = mul(v69, v70)  # recomputed""",
    )
