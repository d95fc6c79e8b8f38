"""The one op that compiled graphs call. It carries its spec, so a graph from Inductor's cache needs nothing else."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor
from torch._inductor.codegen.custom_extern_kernel_codegen import CUSTOM_EXTERN_KERNEL_CODEGEN, CustomCodegen
from torch._inductor.ir import FallbackKernel

from .. import _native
from .._autograd import each
from .._fake import fake_outputs
from .._op import REGISTRY
from .._spec import Spec


@cache
def compiled(spec: str) -> _native.Op:
    return _native.compile_text(spec)[0]


@cache
def described(spec: str) -> Spec:
    return Spec(compiled(spec).describe())


def run(spec: str, inputs: Sequence[Tensor], sizes: Sequence[int]) -> Sequence[Tensor]:
    return each(compiled(spec).run((*inputs, *sizes)))


def fake(spec: str, inputs: Sequence[Tensor], sizes: Sequence[int]) -> Sequence[Tensor]:
    return list(each(fake_outputs(described(spec), (*inputs, *sizes))))


def write_call(node: FallbackKernel, write_line: Callable[[str], None]) -> None:
    """Has Inductor's code call `run` itself. The dispatcher would take almost as long as the rest of the call."""
    write_line(f"{node.get_name()} = torch.ops.{RUN}.directly({', '.join(node.codegen_args())})")


REGISTRY.define("run(str spec, Tensor[] inputs, SymInt[] sizes) -> Tensor[]", tags=(torch.Tag.needs_exact_strides,))
RUN = torch.ops.gk.run.default
for key in ("CPU", "CUDA"):
    REGISTRY.impl("run", run, key)
torch.library.register_fake(RUN, fake, lib=REGISTRY)
RUN.directly = run  # type: ignore[attr-defined]
CUSTOM_EXTERN_KERNEL_CODEGEN[f"torch.ops.{RUN}"] = CustomCodegen(python=write_call)
