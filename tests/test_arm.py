"""Generated kernels, built for ARM's NEON by a cross compiler and run under QEMU."""

import itertools
import pathlib
import shutil
import subprocess
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch._inductor import cpu_vec_isa

from harness.compare import channels_last, check
from inductor_decomps.codegen import headers
from inductor_decomps.codegen.units import Units
from tests.programs.compare import compiling

COMPILER, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"
pytestmark = pytest.mark.skipif(
    not (shutil.which(COMPILER) and shutil.which(EMULATOR)), reason="needs g++-aarch64-linux-gnu and qemu-user"
)

# An argument is a number, or a number of bytes into a file that holds a tensor's memory.
MAIN = """
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
static intptr_t given(char* text) {
  char* path;
  const intptr_t number = strtoll(text, &path, 10);
  if (!*path) return number;
  const int file = open(path, O_RDWR);
  return number + (intptr_t)mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
}
int main(int, char** words) { kernel(%s); }
"""


def built(source, program, *flags):
    include = pathlib.Path(torch.__file__).parent / "include"
    flags = ["-O2", "-std=c++20", "-w", "-fopenmp", "-ffp-contract=off", "-DCPU_CAPABILITY_NEON", *flags]
    linking = ["-static", "-Wl,--unresolved-symbols=ignore-all"]  # torch's error reporting, which is not reached
    subprocess.run(
        [COMPILER, *flags, f"-I{include}", "-xc++", "-", "-o", program, *linking], input=source, text=True, check=True
    )
    return program


@pytest.fixture
def on_arm(tmp_path):
    numbers = itertools.count()

    def build(_, types, source):
        arguments = ", ".join(f"({kind})given(words[{n}])" for n, kind in enumerate(types, 1))
        program = built(source + MAIN % arguments, tmp_path / f"kernel{next(numbers)}")

        def call(*args):
            stores = {
                tmp_path / str(a.untyped_storage().data_ptr()): a.untyped_storage() for a in args if torch.is_tensor(a)
            }
            memory = {path: torch.empty(0, dtype=torch.uint8).set_(store).numpy() for path, store in stores.items()}
            for path, array in memory.items():
                path.write_bytes(array)
            place = lambda a: f"{a.storage_offset() * a.itemsize}{tmp_path / str(a.untyped_storage().data_ptr())}"
            subprocess.run([EMULATOR, program, *(place(a) if torch.is_tensor(a) else str(a) for a in args)], check=True)
            for path, array in memory.items():
                array.data[:] = path.read_bytes()

        return call

    with (
        compiling("cpp"),
        mock.patch.object(cpu_vec_isa, "pick_vec_isa", cpu_vec_isa.VecNEON),
        mock.patch.object(Units, "cpp_pybinding", build),
    ):
        yield
    assert next(numbers), "nothing ran on ARM"


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_warp(on_arm, layout):
    fn = lambda x, grid: F.grid_sample(x, grid, align_corners=False).relu()
    x, grid = layout(torch.randn(2, 9, 13, 17)), torch.rand(2, 11, 19, 2) * 2.4 - 1.2
    check(fn, x.requires_grad_(), grid.requires_grad_(), fires="C++")


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_resize_of_bytes(on_arm, layout):
    fn = lambda x: F.interpolate(x, (21, 37), mode="bicubic", antialias=True)
    check(fn, layout(torch.randint(256, (1, 3, 50, 101), dtype=torch.uint8)), fires="fixed point")


def test_a_resize_of_floats(on_arm):
    fn = lambda x: F.interpolate(x.float(), (31, 45), mode="bicubic")
    check(fn, torch.randint(256, (1, 2, 14, 20), dtype=torch.uint8), fires="C++")


def test_a_scatter(on_arm):
    fn = lambda x, edges: x.index_reduce(0, edges[1], x[edges[0]] * 2, "amax")
    check(fn, torch.randn(30, 20), torch.randint(30, (2, 200)), fires="sorted segment")


def test_the_byte_shuffles_are_neons_own(tmp_path):
    source = '#include "codegen/include/simd.h"\nusing namespace decomps;\n'
    source += "void use(Ints* v) { v[0] = dot_pairs(pick_bytes(v[1], v[2]), saturated_blocks(v + 3)); }"
    assembly = built(headers.expand_includes(source), tmp_path / "use.s", "-S").read_text()
    assert all(instruction in assembly for instruction in ("tbl", "smull2", "sqxtun")) and "ldrb" not in assembly
