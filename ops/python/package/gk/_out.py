"""`out=`: results in the caller's own tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ._native import Error
from ._op import Op, has_tangent
from ._spec import Spec
from ._sugar import Sugared


def takes_out(spec: Spec) -> bool:
    """An op that changes an argument does not, since it would have done so by the time that `out` was refused."""
    return not spec.updated and all(param.name != "out" for param in spec.params)


class Into:
    """Calls an op with a tensor for each output. It stores straight to them if it can, and otherwise copies."""

    def __init__(self, op: Op) -> None:
        self.op, self.name, self.general = op, op.spec.name, Sugared(op)

    def __call__(self, out: Any, args: tuple[Any, ...]) -> Any:
        given, count = tuple(out) if isinstance(out, (tuple, list)) else (out,), len(self.op.spec.outputs)
        if len(given) != count or not all(isinstance(x, Tensor) for x in given):
            raise Error(f"{self.name}: `out` must be {'a tensor' if count == 1 else f'{count} tensors'}")
        tensors = [x for x in (*args, *given) if isinstance(x, Tensor)]
        if (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)) or has_tangent(tensors):
            raise Error(f"{self.name}: a call with `out` has no gradient, but an argument needs one")
        if not is_compiling() and self.op.native.shortcut_into(args, given):
            torch.autograd.graph.increment_version(given)
        else:
            self._copy(self.general(*args), given)
        return given[0] if count == 1 else given

    def _copy(self, results: Any, given: tuple[Tensor, ...]) -> None:
        pairs = list(zip(given, results if isinstance(results, tuple) else (results,), strict=True))
        for x, result in pairs:
            if (x.shape, x.dtype, x.device) != (result.shape, result.dtype, result.device):
                found, expected = (f"{y.dtype} {list(y.shape)} on {y.device}" for y in (x, result))
                raise Error(f"{self.name}: `out` is {found}, but must be {expected}")
        for x, result in pairs:
            x.copy_(result)
