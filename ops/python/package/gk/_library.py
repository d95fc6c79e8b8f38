"""Sets of ops: the shipped ones, and those of specs that are loaded at run time."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from . import _native
from ._function import function_of
from ._op import AUTOCAST_KEYS, REGISTERING, Op, digest_of
from ._spec import Spec, identifier

# The shipped ops that autocast runs in f32, as it does PyTorch's.
WIDENED = ("softmax", "layer_norm", "rms_norm", "group_norm")


class Library:
    """A spec's ops, as attributes. One whose name Python reserves has an underscore added, as in `lambda_`."""

    def __init__(self, functions: dict[str, Callable[..., Any]]) -> None:
        vars(self).update(functions)

    def __repr__(self) -> str:
        return f"<gk.Library of {', '.join(vars(self))}>"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def register(natives: Sequence[_native.Op], suffix: str, autocast: Callable[[Spec], list[str]]) -> dict[str, Op]:
    """Makes each op known to PyTorch, with `suffix` after its name."""
    ops = {}
    for native in natives:
        spec = Spec(native.describe())
        ops[spec.name] = Op(native, spec, spec.name + suffix, [] if spec.private or spec.updated else autocast(spec))
    for op in ops.values():
        op.link(ops)
    return ops


def functions_of(ops: dict[str, Op]) -> dict[str, Callable[..., Any]]:
    """The functions of the public ops."""
    return {identifier(name, ops): function_of(op, ops) for name, op in ops.items() if not op.spec.private}


def autocast_as_in_pytorch(spec: Spec) -> list[str]:
    """The types of device on which PyTorch's op of this name is cast."""
    if spec.name in WIDENED:
        return list(AUTOCAST_KEYS)
    if not hasattr(torch.ops.aten, spec.name):
        return autocast_if_dot(spec)
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    op = getattr(torch.ops.aten, spec.name)
    names = [getattr(op, overload).name() for overload in op.overloads()]
    return [device for device, key in AUTOCAST_KEYS.items() if any(has_kernel(name, key) for name in names)]


def autocast_if_dot(spec: Spec) -> list[str]:
    """Ops that use the tensor cores are the ones that PyTorch casts down."""
    return list(AUTOCAST_KEYS) if spec.has_dot else []


SHIPPED = register(_native.shipped(), "", autocast_as_in_pytorch)
for name in (*WIDENED, "max_pool3d"):  # which PyTorch casts only on the CPU
    SHIPPED[name].widens = True
FUNCTIONS = functions_of(SHIPPED)

LOADED: dict[str, Library] = {}


def library_of(natives: Sequence[_native.Op]) -> Library:
    """The library of some ops, which are registered only the first time."""
    digest = digest_of(natives)
    with REGISTERING:
        if digest not in LOADED:
            LOADED[digest] = Library(functions_of(register(natives, f"_{digest}", autocast_if_dot)))
        return LOADED[digest]


def load(path: str | os.PathLike[str]) -> Library:
    """Compiles a spec file, and returns an object whose attributes are its ops.

    Raises:
        SpecError: The file cannot be read or has mistakes. The message shows each one.
    """
    return library_of(_native.compile_file(os.fspath(path)))


def compile(text: str) -> Library:
    """Compiles a spec's text, as `load` does a file in the current folder."""
    return library_of(_native.compile_text(text))
