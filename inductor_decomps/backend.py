"""The entry point behind `torch.compile(backend="inductor_decomps")`."""

from typing import Any

import torch

from .hooks import toggle, tracing


class Backend:
    __name__ = "inductor_decomps"

    def __call__(
        self,
        graph: torch.fx.GraphModule,
        inputs: list[Any],
        mode: str | None = None,
        options: dict[str, Any] | None = None,
        name: str | None = None,
    ) -> Any:
        return toggle.compile_for_named_backend(graph, inputs, mode, options, name)

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        toggle.reset_cuda_graphs()


tracing.install()
backend = Backend()
