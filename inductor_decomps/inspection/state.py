"""Puts back whatever running the user's function changed."""

import contextlib
import copy
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from ..hooks.eager import tree_leaves
from ..hooks.inspecting.autograd import module_tables, set_versions, version_of


def _reachable(function: Any) -> list[Any]:
    """The objects that a callable holds or names directly."""
    owner, plain = getattr(function, "__self__", None), getattr(function, "__func__", function)
    found = [function, owner, *getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    for cell in getattr(plain, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # an empty cell
            found.append(cell.cell_contents)
    if code := getattr(plain, "__code__", None):
        found += [plain.__globals__.get(name) for name in code.co_names]
    inner = getattr(function, "func", None)  # of a partial
    return found + (_reachable(inner) if callable(inner) else [])


class Snapshot:
    def __init__(self, function: Any, arguments: Any) -> None:
        self.tensors: dict[int, tuple[Tensor, Tensor, int | None]] = {}
        self.gradients: list[tuple[Tensor, Tensor | None]] = []
        self.containers: list[tuple[Any, Any]] = []
        self.add([_reachable(function), arguments])

    def add(self, values: Iterable[Any]) -> None:
        for value in tree_leaves(values):
            if isinstance(value, nn.Module):
                for module in value.modules():
                    self._add_container(*module_tables(module))
                    self.add([v for v in vars(module).values() if isinstance(v, Tensor)])
                self.add([*value.parameters(), *value.buffers()])
            elif isinstance(value, torch.optim.Optimizer):
                self._add_container(value.state, *value.state.values())
                self.add([list(value.state.values()), [group["params"] for group in value.param_groups]])
            elif isinstance(value, Tensor) and id(value) not in self.tensors and not value.is_meta:
                self.tensors[id(value)] = value, value.detach().clone(), version_of(value)
                if value.is_leaf:
                    self.gradients.append((value, value.grad))
                    self.add([value.grad])

    def _add_container(self, *containers: dict[Any, Any]) -> None:
        self.containers += [(container, copy.copy(container)) for container in containers]

    def restore(self) -> None:
        for container, before in reversed(self.containers):
            container.clear()
            container.update(before)
        for tensor, gradient in self.gradients:
            tensor.grad = gradient
        for tensor, before, version in self.tensors.values():
            if tensor.layout == torch.strided and tensor.shape == before.shape and not torch.equal(tensor, before):
                with torch.inference_mode(version is None):
                    distinct = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())
                    tensor.detach()[distinct] = before[distinct]
        versioned = [(tensor, version) for tensor, _, version in self.tensors.values() if version is not None]
        if versioned:  # or a backward that is still to come would think its saved tensors had changed
            set_versions(*zip(*versioned))


@contextlib.contextmanager
def preserved(function: Any, arguments: Any) -> Iterator[Snapshot]:
    snapshot, python_state, numpy_state = Snapshot(function, arguments), random.getstate(), numpy.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices):
            yield snapshot
    finally:
        snapshot.restore()
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)
