"""Trains a small segmentation head whose logits are resized into a loss, then exports labels for a scan."""

import sys

import torch
import torch.nn.functional as F

side = int(sys.argv[1]) if len(sys.argv) > 1 else 512
head = torch.nn.Conv2d(16, 19, 1)
features, labels = torch.randn(2, 16, side // 4, side // 4), torch.randint(19, (2, side, side))


def loss_of(features, labels):
    logits = F.interpolate(head(features), size=labels.shape[1:], mode="bilinear")  # never stored
    return F.cross_entropy(logits, labels, ignore_index=255)


def label_volume(logits):
    return F.interpolate(logits, size=(side // 4, side // 2, side // 2), mode="trilinear").argmax(1)


step = torch.compile(loss_of, backend="inductor_decomps")
optimiser = torch.optim.SGD(head.parameters(), lr=0.5)
for _ in range(3):
    optimiser.zero_grad()
    (loss := step(features, labels)).backward()
    optimiser.step()
    print(f"loss {loss.item():.4f}")
torch.testing.assert_close(step(features, labels), loss_of(features, labels))

scan = torch.randn(1, 14, side // 8, side // 8, side // 8)
volume = torch.compile(label_volume, backend="inductor_decomps")(scan)
print(f"labels {list(volume.shape)}, {(volume == label_volume(scan)).float().mean():.2%} as eager's")
