"""Sizes that depend on data, such as the length of `x[keep]`. A tracer cannot branch on them."""

from typing import Any

import torch

LARGE = 1 << 16


def depends_on_data(condition: Any) -> bool:
    """Whether a condition cannot be decided until the program runs."""
    if not isinstance(condition, torch.SymBool):
        return False
    from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true  # SymPy is slow to import

    return guard_or_false(condition) != guard_or_true(condition)


def select(condition: Any, then: Any, otherwise: Any) -> Any:
    """`then if condition else otherwise`, with no branch."""
    if isinstance(then, (bool, torch.SymBool)):
        return (condition & then) | (torch.sym_not(condition) & otherwise)
    return otherwise + (then - otherwise) * torch.sym_ite(condition, 1, 0)


def assume_large(value: Any) -> Any:
    """An integer, with a large number in place of each size in it that depends on data."""
    if not isinstance(value, torch.SymInt):
        return value
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    unknown = free_unbacked_symbols(value)
    if not unknown:
        return value
    return value.node.shape_env.create_symintnode(value.node.expr.subs(dict.fromkeys(unknown, LARGE)), hint=None)
