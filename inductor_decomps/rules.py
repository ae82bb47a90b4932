"""The rules that can be switched on, and what each one consists of."""

import functools
import hashlib
import importlib
import pathlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .codegen.checks import Check
    from .graph.rewrite import Stages

NAMES = ("warp", "resize", "scatter", "window")

# What each rule's ops are called, in ATen, in torch's Python functions and in other libraries.
_OPS = {
    "warp": "(cudnn_)?grid_sample|affine_grid|roi_align|deform_conv2d|spline_sample",
    "resize": "interpolate|upsample_|(adaptive_)?avg_pool|spline_(zoom|prefilter|separable)|correlated",
    "scatter": "scatter_(add|reduce|sum|mul|mean|min|max)|index_(add|reduce|select|put)|segment_|embedding|gather_c",
    "window": "im2col|col2im|unfold_backward|(adaptive_)?max_pool|(reflection|replication)_pad",
}
# Ops like those, for which a rule has no kernel. A report names them, since a user may expect one.
_RELATIVES = {
    "warp": "roi_pool|ps_roi_(align|pool)",
    "scatter": "masked_scatter|bincount",
    "window": "fractional_max_pool|max_unpool",
}

OpTable = Mapping[Any, Callable[..., Any]]


@dataclass(frozen=True)
class Rule:
    """What a family hands to the compiler. Its lowerings are registered on import, on its own primitives."""

    decompositions: OpTable
    # Replacements for torch's Python kernels above autograd, which would take an op apart before
    # the table sees it. None deletes the kernel.
    composites: Mapping[Any, Callable[..., Any] | None] = field(default_factory=dict)
    # Wrappers for the kernels that Dynamo runs on fake tensors, before any backend. Each takes stock's kernel first.
    fake_kernels: OpTable = field(default_factory=dict)
    # Its rewrites: of the joint graph, which has the forward and the backward, and then of each of those by itself.
    joint: "Stages" = field(default_factory=dict)
    post_grad: "Stages" = field(default_factory=dict)
    # What its kernels must get right before they run on a new GPU.
    checks: Iterable["Check"] = ()


def select(names: Iterable[str]) -> tuple[str, ...]:
    """The named rules in their fixed order; all of them if none is named."""
    wanted = list(names)
    for name in wanted:
        if name not in NAMES:
            raise ValueError(f"unknown rule {name!r}; the rules are {', '.join(map(repr, NAMES))}")
    return tuple(name for name in NAMES if name in wanted or not wanted)


def _first_match(patterns: Mapping[str, str], op: str) -> str | None:
    return next((name for name, pattern in patterns.items() if re.search(rf"(^|[.:])_?({pattern})", op)), None)


@functools.cache
def rule_for(op: str) -> str | None:
    """The rule that is meant for an op or a function, by its name."""
    return _first_match(_OPS, op)


@functools.cache
def rule_related_to(op: str) -> str | None:
    """The rule that covers ops like this one, but not itself."""
    return _first_match(_RELATIVES, op)


def load(name: str) -> Rule:
    return importlib.import_module(f"{__package__}.{name}.rule").RULE


def decompositions(*rules: str) -> dict[Any, Callable[..., Any]]:
    """Plain-ATen decompositions of the named rules' ops (all by default), for `make_fx` and `run_decompositions`."""
    table: dict[Any, Callable[..., Any]] = {}
    for name in select(rules):
        table |= importlib.import_module(f"{__package__}.{name}.reference").TABLE
    return table


@functools.cache
def source_hash() -> str:
    """Changes whenever the package does, so that no cache serves another version's code."""
    root, digest = pathlib.Path(__file__).parent, hashlib.sha256()
    for path in sorted(root.rglob("*")):
        if path.suffix in (".py", ".h", ".cpp", ".jinja"):
            digest.update(path.relative_to(root).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:24]
