"""Two gloo processes on loopback give one process's gradients."""

import copy
import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.testing import assert_close

from inductor_decomps import decisions
from inductor_decomps.hooks.inspecting.recording import recorded


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.theta = torch.nn.Parameter(torch.randn(2, 3).double() / 2)
        self.scale = torch.nn.Parameter(torch.randn(4, 1, 1).double())

    def forward(self, x, index):
        grid = F.affine_grid(self.theta.expand(len(x), 2, 3), x.shape, align_corners=False)
        y = F.interpolate(F.grid_sample(x * self.scale, grid, align_corners=False), scale_factor=2, mode="bicubic")
        return torch.zeros_like(y).index_add(1, index, y).square().mean()


def worker(rank, store):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import DTensor, Shard

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    single, x, index = Model(), torch.randn(4, 4, 6, 6).double(), torch.tensor([1, 1, 0, 3])
    replicated, sharded, mesh = copy.deepcopy(single), copy.deepcopy(single), init_device_mesh("cpu", (2,))
    single(x, index).backward()
    sharded.compile(backend="inductor_decomps")
    ddp = torch.compile(torch.nn.parallel.DistributedDataParallel(replicated), backend="inductor_decomps")
    for version, owner in ((ddp, replicated), (fully_shard(sharded, mesh=mesh), sharded)):
        torch._dynamo.reset()
        with recorded(), decisions.collected() as made:
            version(x.chunk(2)[rank], index).backward()
        assert {decision.rule for decision in made if decision.applied} == {"warp", "resize", "scatter"}
        for ours, theirs in zip(owner.parameters(), single.parameters()):
            assert_close(ours.grad.full_tensor() if isinstance(ours.grad, DTensor) else ours.grad, theirs.grad)

    spread = index.view(4, 1, 1).expand(x.shape).contiguous()
    add = lambda t, i: t.scatter_add(1, i, t)
    parts = [DTensor.from_local(t.chunk(2)[rank], mesh, [Shard(0)]) for t in (x, spread)]
    with recorded(), decisions.collected() as made:
        assert_close(torch.compile(add, backend="inductor_decomps")(*parts).full_tensor(), add(x, spread))
    assert [decision.applied for decision in made] == [True]
    dist.destroy_process_group()


@pytest.mark.skipif(not dist.is_available() or os.uname().sysname != "Linux", reason="needs gloo on Linux")
def test_ddp_fsdp_and_dtensor(tmp_path):
    torch.multiprocessing.spawn(worker, (tmp_path / "store",), nprocs=2)
