"""The entry point behind `torch.compile(backend="inductor_decomps")`."""

from typing import Any

import torch

from . import switch
from .compiler import compile_graph
from .hooks import compatibility, dynamo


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
        inductor, stock = dynamo.default_backend(mode, options, name)
        if not compatibility.is_usable():
            return stock(inductor, graph, inputs)
        names = switch.guarded_rules(self.__name__)
        return dynamo.as_aot_compile_wants(compile_graph(names, stock, inductor, graph, inputs))

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        dynamo.reset_cuda_graphs()


switch.serve_named_backend()
backend = Backend()
