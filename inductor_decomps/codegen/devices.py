"""Which devices and dtypes have kernels, and in which language."""

import torch
from torch._inductor import config
from torch._inductor.cpu_vec_isa import pick_vec_isa

# torch calls AMD's GPUs "cuda" too.
DEVICES = {"cpu"} if torch.version.hip else {"cpu", "cuda"}
FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
HALVES = (torch.float16, torch.bfloat16)


def why_unsupported(device: torch.device) -> str | None:
    if device.type == "cuda" and device.type not in DEVICES:
        return "it runs on ROCm, where the plugin's kernels have never run"
    return None if device.type in DEVICES else f"it runs on {device.type}"


def uses_triton(device: torch.device) -> bool:
    """True on CUDA, and on the CPU when it stands in for a GPU (see hooks/inspecting/emulation.py)."""
    return device.type == "cuda" or config.cpu_backend == "triton"


def fuses_multiply_adds(device: torch.device) -> bool:
    """Whether the compiler may round `a * b + c` once in one kernel and twice in another."""
    is_relaxed = config.cpp.enable_floating_point_contract_flag != "off" or config.cpp.enable_unsafe_math_opt_flag
    return uses_triton(device) or is_relaxed


def thread_count() -> int:
    """How many threads C++ is being compiled for. Dynamo compiles again if torch's number changes."""
    return config.cpp.threads if config.cpp.threads > 0 else torch.get_num_threads()


def float_lanes() -> int:
    """How many floats a vector of the C++ that is being compiled holds."""
    return pick_vec_isa().nelements() if pick_vec_isa() else 1


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The float type that coordinates, weights and sums are kept in."""
    return torch.float64 if dtype == torch.float64 else torch.float32
