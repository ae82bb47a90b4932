"""torch's thread-local modes, which a graph's own nodes enter and leave while it is traced."""

import contextlib
from collections.abc import Iterator

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

_AUTOCAST_DEVICES = ("cpu", "cuda")


@contextlib.contextmanager
def restored_on_failure() -> Iterator[None]:
    """A trace that fails half way leaves them entered, and the next one would start inside them."""
    gradients = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled(), _functorch.get_inplace_requires_grad_allowed()
    autocast = [(each, torch.is_autocast_enabled(each), torch.get_autocast_dtype(each)) for each in _AUTOCAST_DEVICES]
    transforms, dual_level = _functorch.get_dynamic_layer_stack_depth(), forward_ad._current_level
    hooks_refusal = torch._C._autograd._saved_tensors_hooks_get_disabled_error_message()
    try:
        yield
    except Exception:
        _functorch.pop_dynamic_layer_stack_and_undo_to_depth(transforms)
        if dual_level < 0:  # torch does not say whether a graph has entered one
            with contextlib.suppress(RuntimeError):
                torch._C._exit_dual_level(level=0)
        if hooks_refusal is None:
            torch._C._autograd._saved_tensors_hooks_enable()
        torch.set_grad_enabled(gradients[0])
        torch._C._set_fwd_grad_enabled(gradients[1])
        _functorch.set_inplace_requires_grad_allowed(gradients[2])
        for device, is_enabled, dtype in autocast:
            torch.set_autocast_enabled(device, is_enabled)
            torch.set_autocast_dtype(device, dtype)
        raise
