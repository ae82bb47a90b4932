"""A rewrite reads nodes, and returns what should stand in their place or why nothing can. driver.py does the rest."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from ..codegen.primitives import Primitive
from .builder import Builder
from .nodes import calls, old_and_new_calls

# Adds the nodes that compute a new value. Only the driver calls it, with a builder at the right place.
Recipe = Callable[[Builder], Any]


@dataclass(frozen=True)
class Replacement:
    """`by` stands for `old`. If `old` is several nodes, the recipe gives as many."""

    old: Node | Sequence[Node]
    by: Node | Primitive[Node] | Recipe
    note: str = ""  # what `inspect` shows
    at: Node | None = None  # the new nodes go before this one; by default they take the place of the last old one
    readers: Collection[Node] | None = None  # if given, every other user keeps the old value
    result: int | None = None  # if given, only the graph's result with this number changes


class Miss(NamedTuple):
    """The pattern is there, but rewriting it would be wrong or slow. `inspect` shows the reason."""

    reason: str
    node: Node | None = None  # by default, the one that the rewrite was given
    advice: str = "It is compiled without that rewrite."


class Mark(NamedTuple):
    """Entries for the metadata of `nodes`, such as those of hooks/partitioner.py. None deletes an entry."""

    nodes: Collection[Node]
    entries: Mapping[str, Any]


Outcome = Replacement | Miss | Mark | None


@dataclass(frozen=True)
class Rewrite:
    name: str
    outcomes: Callable[[Graph], Iterable[Outcome]]  # the driver carries out each before it asks for the next
    needs: Collection[Any]  # a graph that has none of these ops is skipped
    holds_nodes: bool = False  # it reuses nodes that it made earlier, so dead code stays until it has finished
    is_required: bool = False  # see `required`


# Named groups of rewrites, in the order in which they run.
Stages = Mapping[str, Sequence[Rewrite]]


def rewrite(
    *targets: Any, where: Callable[[Node], bool] | None = None, needs: Collection[Any] = (), repeats: bool = False
) -> Callable[[Callable[[Node], Outcome]], Rewrite]:
    """Makes a rewrite of a function. It is given each call of `targets`, or each node that satisfies `where`.

    One that `repeats` is also given the calls that it has made.
    """

    def declare(function: Callable[[Node], Outcome]) -> Rewrite:
        def outcomes(graph: Graph) -> Iterator[Outcome]:
            given = old_and_new_calls(graph, *targets) if repeats else calls(graph, *targets)
            for node in list(filter(where, graph.nodes)) if where else given:
                outcome = function(node) if node.users else None  # an earlier replacement may have removed it
                yield outcome._replace(node=outcome.node or node) if isinstance(outcome, Miss) else outcome

        return Rewrite(function.__name__, outcomes, needs or targets)

    return declare


def graph_rewrite(*needs: Any, holds_nodes: bool = False) -> Callable[[Callable[[Graph], Iterable[Outcome]]], Rewrite]:
    """Makes a rewrite of a generator that looks at the whole graph."""
    return lambda function: Rewrite(function.__name__, function, needs, holds_nodes)


def required(each: Rewrite) -> Rewrite:
    """Keeps `disabled_passes` from skipping a rewrite that results or lowerings rely on."""
    return replace(each, is_required=True)


def traced(function: Callable[..., Any], *args: Any) -> Recipe:
    """The recipe for `function(*args)`, which is tensor code. See `Builder.trace`."""
    return lambda builder: builder.trace(function, *args)


def wrapped(node: Node, by: Primitive[Node] | Recipe, note: str = "", readers: Any = None) -> Replacement:
    """A replacement that is computed from `node` itself, such as a stored copy of it."""
    following = node.next
    while following.op == "placeholder":
        following = following.next
    return Replacement(node, by, note, following, readers)
