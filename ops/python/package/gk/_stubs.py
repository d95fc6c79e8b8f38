"""Prints `ops.pyi`: `python -m gk._stubs > package/gk/ops.pyi`."""

from ._function import stub_of
from ._library import SHIPPED

HEADER = """\
# Generated from the specs by `python -m gk._stubs`.

from collections.abc import Sequence
from typing import Literal, overload

from torch import Tensor
"""


def stubs() -> str:
    """The declarations of the shipped ops."""
    return "\n".join([HEADER, *(stub_of(op, SHIPPED) for op in SHIPPED.values() if not op.spec.private)])


if __name__ == "__main__":
    print(stubs(), end="")
