"""Augments photos of mixed sizes in a DataLoader's workers, and times each epoch beside eager."""

import random
import sys
import time

import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F


def augment(photo, angle, scale):
    turned = F.affine(photo, angle, [0.0, 0.0], scale, [0.0, 0.0], InterpolationMode.BILINEAR)
    return F.resize(turned, [224, 224]).float() / 255


class Photos(torch.utils.data.Dataset):
    def __init__(self, side, is_compiled):
        sizes = torch.randint(side, 2 * side, (64, 2)).tolist()
        self.photos = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in sizes]
        self.is_compiled, self.augment = is_compiled, None

    def __len__(self):
        return len(self.photos)

    def __getitem__(self, number):
        if self.augment is None:  # in the worker, because a compiled function cannot be pickled
            self.augment = torch.compile(augment, backend="inductor_decomps") if self.is_compiled else augment
        return self.augment(self.photos[number], random.uniform(-20, 20), random.uniform(0.8, 1.2))


if __name__ == "__main__":
    side = int(sys.argv[1]) if len(sys.argv) > 1 else 350
    workers = int(sys.argv[2]) if len(sys.argv) > 2 else 2
    for is_compiled in (False, True):
        # Workers that persist keep their compiled code. Others would compile again in each epoch.
        options = {"num_workers": workers, "persistent_workers": workers > 0}
        loader = torch.utils.data.DataLoader(Photos(side, is_compiled), batch_size=16, **options)
        for epoch in range(3):
            start = time.perf_counter()
            count = sum(len(batch) for batch in loader)
            name = "compiled" if is_compiled else "eager"
            print(f"{name}, epoch {epoch}: {count} photos in {time.perf_counter() - start:.2f} s")
