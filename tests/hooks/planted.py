"""Checks that go wrong in ways that a real one might. They are here so that the checking process can import them."""

import ctypes
import os
import signal
import time

import jinja2
import torch

from inductor_decomps.codegen.checks import Case, Check
from inductor_decomps.codegen.kernel import templates
from inductor_decomps.warp import checks as warp


def with_a_wrong_kernel(make):
    """Only for a process of its own, whose templates it changes for good."""
    name = "warp/cuda/sample.py.jinja"
    source = templates().loader.get_source(templates(), name)[0]
    wrong = source.replace("{{ k.result(", "value *= 2\n        {{ k.result(")
    templates().loader = jinja2.ChoiceLoader([jinja2.DictLoader({name: wrong}), templates().loader])
    return warp._sampling(make)


def in_eager(name, build):
    return Check("warp", name, build, (), ())


def doing(action, make):
    """A case that passes, unless `action` stops it where its kernels would run."""

    def function(x):
        action()
        return x

    return Case(function, [make.floats(3)], reference=torch.clone)


def passes(make):
    return doing(lambda: None, make)


def reads_address_zero(make):
    return doing(lambda: ctypes.string_at(0), make)


def is_terminated(make):
    return doing(lambda: os.kill(os.getpid(), signal.SIGTERM), make)


def hangs(make):
    return doing(lambda: time.sleep(600), make)


def crashes_before_its_kernels(make):
    ctypes.string_at(0)
