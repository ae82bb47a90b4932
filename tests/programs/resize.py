from .program import ours


def _resize(p):
    rank = p.choice(1, 2, 2, 2, 3)
    x = p.tensor(rank + 2)
    modes = [
        "nearest",
        "nearest-exact",
        *[("linear", "bilinear", "trilinear")[rank - 1]] * 3,
        *["bicubic"] * (rank == 2),
    ]
    mode, size = p.choice(*modes), [p.choice(1, 2, 5, 11) for _ in range(rank)]
    options = p.choice(f"size={size}", "scale_factor=2", f"size=[n + 3 for n in {x}.shape[2:]]")
    if "nearest" not in mode:
        options += f", align_corners={p.chance(0.3)}, antialias={rank == 2 and p.chance(0.3)}"
    return p.let(f"F.interpolate({x}, mode={mode!r}, {options})")


@ours
def resize(p):
    _resize(p)


@ours
def cropped(p):
    y = _resize(p)
    p.let(p.choice(f"{y}[..., 1:]", f"({y} * {p.like(y)})[:, :, :-1]", f"{y}.sin()[..., -3:-1]"))


@ours
def labels(p):
    y = _resize(p)
    p.let(p.choice(f"{y}.argmax(1)", f"{y}.max(1, keepdim=True)[1]") + ".to(dtype)")
