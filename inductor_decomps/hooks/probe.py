"""Checks that torch has every name which `hooks/`, `codegen/` and `stock/` use, as read from their source."""

import ast
import functools
import importlib
import inspect
import pathlib
from collections.abc import Iterator

from .patches import REPORT, Patch


def names_in(source: str) -> Iterator[str]:
    """The dotted paths into torch that a module imports, or spells out from what it imports."""
    nodes, imported = list(ast.walk(ast.parse(source))), {"torch": "torch"}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "torch":
            imported |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name.startswith("torch."))
    yield from imported.values()
    rebound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    rebound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    for node in nodes:
        root, path = node, ""
        while isinstance(root, ast.Attribute):
            path = f".{root.attr}{path}"
            root = root.value
        if path and isinstance(root, ast.Name) and root.id in imported.keys() - rebound:
            yield imported[root.id] + path


def _exists(path: str) -> bool:
    """Follows modules and classes. What an instance has, such as `V.graph`, shows only in a compile."""
    name, *parts = path.split(".")
    found = importlib.import_module(name)
    for part in parts:
        if not (inspect.ismodule(found) or inspect.isclass(found)) or name == "torch.ops.inductor_decomps":
            break
        name += f".{part}"
        try:
            found = getattr(found, part) if hasattr(found, part) else importlib.import_module(name)
        except ImportError:
            return False
    return True


# What hooks/partitioner.py writes in a node's metadata, and the function of torch's partitioner that reads it.
_PARTITIONER_READS = {
    "recompute": "must_recompute",
    "ac_graph_id": "cleanup_recompute_tags",
    "must_be_in_backward": "_has_tag_must_be_in_backward",
}


@functools.cache
def missing_names(for_reports: bool = False) -> list[str]:
    """Of those that the plugin needs, or else of those that only `inspect` and the emulation of a GPU do."""
    import torch._inductor.compile_fx  # noqa: F401 (Inductor's modules import each other, and not all can go first)

    package, folders = (
        pathlib.Path(__file__).parents[1],
        ["hooks/inspecting"] if for_reports else ["hooks", "codegen", "stock"],
    )
    files = [file for folder in folders for file in (package / folder).glob("*.py")]
    names = {name for file in files for name in names_in(file.read_text(encoding="utf-8"))}
    names |= {patch.target.replace(":", ".") for patch in Patch if (patch.lifetime is REPORT) == for_reports}
    missing = sorted(name for name in names if not _exists(name))
    partitioner = importlib.import_module("torch._functorch.partitioners")
    constants = lambda reader: getattr(partitioner, reader, lambda: None).__code__.co_consts
    return missing + [
        f"{key!r} in its partitioner" for key, at in _PARTITIONER_READS.items() if key not in constants(at)
    ]
