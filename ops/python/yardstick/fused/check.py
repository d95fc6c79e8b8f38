"""Compares results with a case's PyTorch expression in f32."""

import torch
from torch import Tensor

from .case import Case, Peer, Tensors, tensors

# The relative L2 distance allowed. PyTorch rounds after each op, so it is allowed more.
TOLERANCE = 1e-2
PEER_TOLERANCE = 5 * TOLERANCE


def distance(got: Tensor, want: Tensor) -> float:
    if got.shape != want.shape:
        raise ValueError(f"shape {list(got.shape)}, not {list(want.shape)}")
    if not want.is_floating_point():
        return float((got != want).any())
    return float(((got.float() - want).norm() / want.norm()).nan_to_num(float("inf"), float("inf")))


class Reference:
    """One set of a case's inputs, and the outputs that they should give."""

    def __init__(self, case: Case, device: str) -> None:
        torch.manual_seed(0)
        self.case, self.inputs = case, case.inputs(device)
        wide = [x.to(torch.float32 if x.is_floating_point() else x.dtype, copy=True) for x in self.inputs]
        outputs = self.comparable(case.step(case.reference or case.expression)(*wide), wide)
        self.expected = [y.float() if y.is_floating_point() else y for y in outputs]

    def comparable(self, outputs: Tensor | Tensors, inputs: Tensors) -> Tensors:
        return self.case.judge(tensors(outputs), inputs) if self.case.judge else tensors(outputs)

    def check(self, peer: Peer, tolerance: float) -> float:
        """Gives the greatest error of any output, or raises `ValueError` if that is too great."""
        inputs: Tensors = [x.clone() for x in self.inputs]
        inputs = peer.repack(*inputs) if peer.repack else inputs
        outputs = self.comparable(self.case.step(peer.function)(*inputs), self.inputs)
        error = max(distance(got, want) for got, want in zip(outputs, self.expected, strict=True))
        if error > tolerance:
            raise ValueError(f"wrong result, error {error:.2g}")
        return error
