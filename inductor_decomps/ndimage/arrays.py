"""Takes what SciPy's users pass, and gives back an array for an array.

A public function calls `as_tensor`, then one function that does all its work on tensors, then `returned`. Dynamo gives
up on a frame that holds an array which torch cannot view, and in this order it still compiles that work whole.
"""

import warnings
from typing import Any

import numpy
import torch
from torch import Tensor

from ..hooks.dynamo import guard_on_arrays, never_traced


def _can_be_viewed(array: numpy.ndarray) -> bool:
    has_whole_steps = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return has_whole_steps and array.dtype.isnative and array.flags.aligned


def as_tensor(values: Any) -> Tensor:
    """It shares an array's memory wherever torch can."""
    if isinstance(values, Tensor):
        return values
    array = numpy.asarray(values)
    if torch.compiler.is_compiling():  # Dynamo holds a tensor for it already
        return torch.from_numpy(array)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"expected a tensor or an array of numbers, not {type(values).__name__} of {array.dtype}")
    if not _can_be_viewed(array):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns against writing to it, which nothing here does
        return torch.from_numpy(array)


def _holds_arrays(numbers: Any) -> bool:
    if isinstance(numbers, list | tuple):
        return any(_holds_arrays(each) for each in numbers)
    return isinstance(numbers, Tensor | numpy.ndarray)


def as_parameters(numbers: Any, name: str, device: torch.device) -> Tensor:
    """For coordinates, a matrix or the like, in which tensors, arrays, lists and numbers may be nested."""
    if not _holds_arrays(numbers):
        return torch.tensor(numbers, dtype=torch.float64, device=device)
    if isinstance(numbers, list | tuple):
        return torch.stack([as_parameters(each, name, device) for each in numbers])
    tensor = as_tensor(numbers)
    if tensor.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {tensor.dtype}")
    return tensor.to(device)


def _read(numbers: Any) -> Any:
    if isinstance(numbers, list | tuple):
        return [_read(each) for each in numbers]
    return numbers.tolist() if isinstance(numbers, Tensor | numpy.ndarray | numpy.generic) else numbers


_read = never_traced(_read, "a size depends on an array's values; pass Python numbers to keep one graph")


def as_numbers(numbers: Any) -> Any:
    """A Python number or a sequence of them, for an argument on which sizes depend."""
    return _read(numbers) if _holds_arrays(numbers) or isinstance(numbers, numpy.generic) else numbers


def as_fill(cval: Any, device: torch.device) -> float | Tensor:
    """A number, or a tensor with no axes, such as an image's minimum."""
    if isinstance(cval, Tensor | numpy.ndarray | numpy.generic):
        return as_parameters(as_tensor(cval), "cval", device).reshape(())
    return cval


def for_each_axis(numbers: Any, axes: int, name: str) -> list[Any]:
    is_vector = isinstance(numbers, list | tuple) or (isinstance(numbers, Tensor | numpy.ndarray) and numbers.ndim > 0)
    numbers = [*numbers] if is_vector else [numbers] * axes
    if len(numbers) != axes:
        raise ValueError(f"{name} must have a number for each of {axes} axes, but has {len(numbers)}")
    return numbers


def output_dtype(output: Any, input: Tensor) -> torch.dtype:
    """`output` is None, a tensor or an array to fill, or a dtype of torch's or NumPy's."""
    if output is None:
        return input.dtype
    if isinstance(output, Tensor):
        return output.dtype
    if isinstance(output, torch.dtype):
        return output
    if isinstance(output, numpy.ndarray):
        return as_tensor(output[:0] if output.ndim else output).dtype
    return as_tensor(numpy.empty(0, output)).dtype


def returned(result: Tensor, input: Any, output: Any) -> Any:
    """The filled `output`, or else `result` as the kind of thing that `input` is."""
    arrays = [each for each in (input, output) if isinstance(each, numpy.ndarray)]
    if arrays and torch.compiler.is_compiling():
        guard_on_arrays()
    if isinstance(output, Tensor | numpy.ndarray):
        if tuple(output.shape) != tuple(result.shape):
            raise ValueError(f"the output has shape {tuple(output.shape)}, but the result has {tuple(result.shape)}")
        if isinstance(output, Tensor):
            return output.copy_(result)
        output[...] = result.detach().cpu().numpy()
        return output
    if isinstance(input, Tensor):
        return result
    return result.detach().numpy()
