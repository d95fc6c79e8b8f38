"""The shipped ops, which `gk` also exports. `ops.pyi` declares them."""

from ._library import FUNCTIONS

__all__ = list(FUNCTIONS)
globals().update(FUNCTIONS)
