"""Trains a message-passing layer on mini-batches of graphs, each of another size."""

import sys

import torch

nodes = int(sys.argv[1]) if len(sys.argv) > 1 else 5000
linear = torch.nn.Linear(32, 32)


def layer(x, source, target):
    messages = linear(x[source]).relu()  # the linear layer runs once for each node, not for each edge
    return torch.zeros_like(x).index_add(0, target, messages)


step = torch.compile(layer, backend="inductor_decomps", dynamic=True)
optimiser = torch.optim.SGD(linear.parameters(), lr=1e-3)
for count in (nodes, nodes + 7, nodes + 20):
    x, source, target = torch.randn(count, 32), torch.randint(count, (10 * count,)), torch.randint(count, (10 * count,))
    optimiser.zero_grad()
    out = step(x, source, target)
    torch.testing.assert_close(out, layer(x, source, target))
    (loss := out.square().mean()).backward()
    optimiser.step()
    print(f"{count} nodes: loss {loss.item():.3f}")
