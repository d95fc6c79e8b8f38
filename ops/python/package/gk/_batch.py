"""Calls that leave out the batch dimension."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.compiler import is_compiling

from ._native import Error
from ._spec import Spec


class Batch:
    """The first size of an op's first input, which callers may leave out."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.shapes = {i: spec.dim_names(param.tensor) for i, param in enumerate(spec.params) if param.kind == "tensor"}
        self.dims = self.shapes[0]

    def is_left_out(self, args: Sequence[Any]) -> bool:
        return isinstance(args[0], Tensor) and args[0].dim() == len(self.dims) - 1

    def add(self, args: Sequence[Any]) -> list[Any]:
        """The arguments for a batch of one."""
        # A window's weight says how many dimensions an image has, so nothing else can be missing.
        if self.spec.batch is None and not self.spec.is_convolution:
            self._doubt(args)
        batched = [i for i, dims in self.shapes.items() if dims[:1] == self.dims[:1] and isinstance(args[i], Tensor)]
        return [x.unsqueeze(0) if i in batched else x for i, x in enumerate(args)]

    def _doubt(self, args: Sequence[Any]) -> None:
        """The spec did not ask for the shorthand, so the missing dimension may be another."""
        shape = list(args[0].shape)
        known = {
            name: size
            for i, dims in self.shapes.items()
            if i > 0 and isinstance(args[i], Tensor)
            for name, size in zip(dims, args[i].shape, strict=False)
            if name.isidentifier() and name != "_"
        }
        in_place = [known[name] == size for name, size in zip(self.dims, shape, strict=False) if name in known]
        call = f"{self.spec.name}: `{self.spec.params[0].name}`"
        fix = "To let callers leave out the batch, write `N?` in the spec"
        if in_place and all(in_place):
            raise Error(f"{call} must have dimensions [{', '.join(self.dims)}], but has shape {shape}. {fix}")
        if not is_compiling():
            taken = f"{call} lacks a dimension, and is taken for [{', '.join(self.dims[1:])}]"
            warnings.warn(f"{taken}. {fix}; to refuse such calls, give `N` another name", stacklevel=5)


def batch_of(spec: Spec) -> Batch | None:
    """The size that the spec writes as `N?`; or else a plain `N` that leads the outputs and is in no other input."""
    if spec.batch is not None:
        return Batch(spec)
    inputs = [spec.dim_names(param.tensor) for param in spec.params if param.kind == "tensor"]
    if not inputs or spec.params[0].kind != "tensor" or len(inputs[0]) < 3 or spec.packs or spec.updated:
        return None
    leads = all(dims[:1] == ["N"] for dims in (inputs[0], *map(spec.dim_names, spec.outputs)))
    return Batch(spec) if leads and not any("N" in dims for dims in inputs[1:]) else None
