"""AOTInductor's packages carry the kernels, and run without the plugin."""

import subprocess
import sys
import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim
from torch.testing import assert_close
from torch.utils.cpp_extension import include_paths, library_paths

import inductor_decomps
from inductor_decomps import SegmentPlan, decisions, segment_reduce
from inductor_decomps.hooks.eager import cpp_compiler
from tests.conftest import full
from tests.hooks.test_modes import arguments, assert_all_fired, model
from tests.test_references import Module

WITHOUT_THE_PLUGIN = """
import sys, torch, torch._inductor.codecache
sys.modules["inductor_decomps"] = None
torch.set_num_threads(3)
package = torch._inductor.aoti_load_package("model.pt2")
for args, want in torch.load("calls.pt"):
    torch.testing.assert_close(package(*args), want)
args[-1][3] = 10**6
try:
    package(*args)
    sys.exit("a bad index went unnoticed")
except RuntimeError:
    pass
"""
FROM_CPP = """
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <ATen/ops/allclose.h>
#include <ATen/ops/from_file.h>

at::Tensor stored(const char* name, at::IntArrayRef shape, at::ScalarType type) {
  return at::from_file(name, false, c10::multiply_integers(shape), at::dtype(type)).view(shape).clone();
}
int main() {
  torch::inductor::AOTIModelPackageLoader package("model.pt2");
  std::vector<at::Tensor> args = {ARGUMENTS};
  if (!at::allclose(package.run(args)[0], WANTED, 0, 1e-4)) return 1;
  args.back()[3] = 1000000;
  try {
    package.run(args);
  } catch (const std::exception&) {
    return 0;
  }
  return 2;
}
"""


def packaged(program, folder, **settings):
    """The path, the decisions and the C++ sources."""
    with decisions.collected() as made:
        path = torch._inductor.aoti_compile_and_package(
            program, package_path=str(folder / "model.pt2"), inductor_configs=settings
        )
    with zipfile.ZipFile(path) as archive:
        return path, made, "".join(archive.read(name).decode() for name in archive.namelist() if name.endswith(".cpp"))


def test_every_rule_with_dynamic_shapes(tmp_path):
    def fn(x, theta, index):
        return model(x, theta, index) + F.interpolate(theta[None], scale_factor=1.05, mode="bilinear").sum()

    calls = [arguments(height, width, torch.float32, False) for height, width in ((5, 8), (60, 71))]
    shapes = {"args": ({2: Dim.DYNAMIC, 3: Dim.DYNAMIC}, None, None)}
    with inductor_decomps.enabled():
        _, made, source = packaged(torch.export.export(Module(fn), calls[0], dynamic_shapes=shapes), tmp_path)
    assert_all_fired(made)
    assert "decomps::" in source
    torch.save([(args, fn(*args)) for args in calls], tmp_path / "calls.pt")
    script = WITHOUT_THE_PLUGIN.replace("want)", "want, atol=1e-3, rtol=0)")  # a coordinate's rounding, on noise
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@full
def test_a_cpp_program_loads_a_package_and_catches_a_bad_index(tmp_path):
    args = arguments(5, 8, torch.float32, False)
    with inductor_decomps.enabled():
        assert_all_fired(packaged(torch.export.export(Module(model), args), tmp_path)[1])
    loads = []
    for number, tensor in enumerate([model(*args), *args]):
        tensor.numpy().tofile(tmp_path / f"{number}.bin")
        kind = "Float" if tensor.is_floating_point() else "Long"
        loads.append(f'stored("{number}.bin", {{{str(list(tensor.shape))[1:-1]}}}, at::k{kind})')
    (tmp_path / "main.cpp").write_text(FROM_CPP.replace("WANTED", loads[0]).replace("ARGUMENTS", ", ".join(loads[1:])))
    flags = [f"-I{each}" for each in include_paths()] + [f"-L{library_paths()[0]}", f"-Wl,-rpath,{library_paths()[0]}"]
    libraries = ["-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"]
    subprocess.run([cpp_compiler(), "-std=c++20", "main.cpp", *flags, *libraries], cwd=tmp_path, check=True)
    subprocess.run(["./a.out"], cwd=tmp_path, check=True)


class FixedGraph(torch.nn.Module):
    def __init__(self, is_held):
        super().__init__()
        self.register_buffer("source", torch.randint(9, (70,)))
        self.register_buffer("target", torch.randint(9, (70,)))
        self.plan = SegmentPlan(self.target, 9) if is_held else None

    def forward(self, x):
        messages = x[self.source]
        return (
            segment_reduce(messages, self.plan)
            if self.plan
            else torch.zeros_like(x).index_add(0, self.target, messages)
        )


@pytest.mark.parametrize("is_held", [True, False])
@full
def test_a_fixed_graph_exported_earlier_is_sorted_once(tmp_path, is_held):
    module, x = FixedGraph(is_held), torch.rand(9, 16)
    program = torch.export.export(module, (x,))
    with inductor_decomps.enabled():
        path, made, source = packaged(program, tmp_path, **({} if is_held else {"freezing": True}))
    assert any("held plan" in decision.detail for decision in made)
    assert "decomps_segment_reduce" in source and "decomps_sort" not in source
    assert_close(torch._inductor.aoti_load_package(path)(x), module(x))


@full
def test_an_index_in_a_buffer_can_be_replaced(tmp_path):
    module, x = FixedGraph(False), torch.rand(9, 16)
    with inductor_decomps.enabled():
        path, _, source = packaged(torch.export.export(module, (x,)), tmp_path)
    assert "decomps_sort" in source
    package, module = torch._inductor.aoti_load_package(path), FixedGraph(False)
    package.load_constants(dict(module.named_buffers()), check_full_update=True)
    assert_close(package(x), module(x))


@full
def test_with_the_switch_off_the_package_is_stocks(tmp_path):
    with inductor_decomps.enabled():
        program = torch.export.export(Module(model), arguments(train=False))
    _, made, source = packaged(program, tmp_path)
    assert (made, "decomps" in source) == ([], False)
