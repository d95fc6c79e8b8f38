"""The one op that compiled graphs call. It carries its spec, so a graph from Inductor's cache needs nothing else."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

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


REGISTRY.define("run(str spec, Tensor[] inputs, SymInt[] sizes) -> Tensor[]", tags=(torch.Tag.needs_exact_strides,))
RUN = torch.ops.gk.run.default
for key in ("CPU", "CUDA"):
    REGISTRY.impl("run", run, key)
torch.library.register_fake(RUN, fake, lib=REGISTRY)
