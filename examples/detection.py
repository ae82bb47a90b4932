"""Compiles the parts of a Faster R-CNN that gain, and times them on images of mixed sizes."""

import sys
import time

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

side = int(sys.argv[1]) if len(sys.argv) > 1 else 600
sizes = {"min_size": side, "max_size": 2 * side, "rpn_score_thresh": 0.0}
model = fasterrcnn_mobilenet_v3_large_fpn(weights=None, weights_backbone=None, **sizes).eval()
images = [torch.rand(3, side + side // 16 * n, 2 * side - side // 14 * (n % 4)) for n in range(8)]
pooled = []
model.roi_heads.box_head.register_forward_pre_hook(lambda _, features: pooled.append(features[0].mean()))


@torch.no_grad()
def seconds_for_all():
    start = time.perf_counter()
    for image in images:
        model([image])
    return time.perf_counter() - start


seconds_for_all()
eager = seconds_for_all()
# Not the whole model, whose changing sizes would keep torch's compiler busy for minutes.
for part in (model.transform, model.roi_heads.box_roi_pool):
    part.compile(backend="inductor_decomps", dynamic=True)
print(f"the first images, with compiling: {seconds_for_all():.1f} s")
print(f"eager {eager:.2f} s, compiled {seconds_for_all():.2f} s")
torch.testing.assert_close(pooled[-len(images) :], pooled[: len(images)], atol=1e-4, rtol=1e-3)
