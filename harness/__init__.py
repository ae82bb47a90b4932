"""What the tests and the benchmarks share."""

import torch

# In a clone that is not installed, no entry point tells torch the backend's name.
if "inductor_decomps" not in torch.compiler.list_backends():
    from inductor_decomps.backend import backend

    torch._dynamo.register_backend(backend, "inductor_decomps")
