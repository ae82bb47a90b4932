"""torch's own samples and error inputs for every op that the rules touch: a seeded share, or all with THOROUGH=1."""

import functools
import random

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from harness.compare import check
from tests.conftest import THOROUGH

OPS = [
    "nn.functional.grid_sample",
    "grid_sampler_2d",
    "grid_sampler_3d",
    "nn.functional.affine_grid",
    "nn.functional.interpolate",
    "nn.functional.upsample_bilinear",
    "nn.functional.upsample_nearest",
    "_upsample_bilinear2d_aa",
    "scatter_add",
    "scatter_reduce",
    "index_add",
    "index_reduce",
    "index_put",
    "index_select",
    "gather",
    "nn.functional.avg_pool2d",
    "nn.functional.max_pool2d",
    "nn.functional.unfold",
]
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@functools.cache
def infos(name):
    from torch.testing._internal.common_methods_invocations import op_db

    torch.backends.__allow_nonbracketed_mutation_flag = True  # which that import forbids
    return [info for info in op_db if info.name == name] or pytest.skip("this torch has no samples for it")


def share(items, count):
    return items if THOROUGH else random.Random(0).sample(items, min(count, len(items)))


def as_call(info, sample):
    leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
    places, op = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)], info.op

    def fn(*tensors):
        given = dict(zip(places, tensors))
        first, args, kwargs = tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], structure)
        return op(first, *args, **kwargs)

    return fn, *(leaves[i] for i in places)


@pytest.mark.parametrize("name", OPS)
def test_samples(name):
    cases = [
        (info, sample)
        for info in infos(name)
        for sample in info.sample_inputs("cpu", torch.float64, info.supports_autograd)
    ]
    for info, sample in share(cases, 1):
        check(*as_call(info, sample), fires=None, fullgraph=False)


@pytest.mark.parametrize("name", OPS)
def test_error_inputs(name):
    cases = [(info, case) for info in infos(name) if info.error_inputs_func for case in info.error_inputs("cpu")]
    # With `out=`, the complaint is about memory overlap, which functionalisation removes before any rule sees it.
    cases = [(info, case) for info, case in cases if "out" not in case.sample_input.kwargs]
    for info, case in share(cases, 4) or pytest.skip("torch has no error inputs for it"):
        torch._dynamo.reset()
        fn, *args = as_call(info, case.sample_input)
        with pytest.raises((case.error_type, RuntimeError)) as raised:
            torch.compile(fn, backend="inductor_decomps")(*args)
        assert "compiling as stock" not in str(raised.value)
