"""Packages a preprocessing step for photos of any size. The package runs where the plugin is not installed."""

import sys

import torch
import torch.nn.functional as F

import inductor_decomps

side = int(sys.argv[1]) if len(sys.argv) > 1 else 1080


class Preprocess(torch.nn.Module):
    def forward(self, photo):  # (height, width, 3) bytes, as a decoder gives them
        small = F.interpolate(photo.permute(2, 0, 1)[None], size=(224, 224), mode="bilinear", antialias=True)
        return (small / 255 - 0.45) / 0.225


def photo(height, width):
    return torch.randint(256, (height, width, 3), dtype=torch.uint8)


any_size = [{0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}]
with inductor_decomps.enabled():
    program = torch.export.export(Preprocess(), (photo(side, side + 50),), dynamic_shapes=any_size)
    torch._inductor.aoti_compile_and_package(program, package_path="preprocess.pt2")

served, other = torch._inductor.aoti_load_package("preprocess.pt2"), photo(side + 31, 2 * side)
torch.testing.assert_close(served(other), Preprocess()(other))
print("preprocess.pt2 matches eager on", list(other.shape))
