"""The routings in force on a thread, and what they are told of its calls."""

import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from torch._C import _current_graph_task_id

from .._native import Error
from . import thread_state

if TYPE_CHECKING:
    from . import Routing

WRAPPERS = ("torch._ops", "torch._compile", "torch._dynamo.eval_frame")
"""The modules whose functions only pass on a call of an op, or of a mode."""


class FallbackWarning(UserWarning):
    """`gk.enable()` left a kind of call to PyTorch."""


class Context:
    """The routings that a call falls under.

    Attributes:
        routings: Outermost first.
        alias: The name to report calls under, within an op that PyTorch builds from another.
    """

    def __init__(self, routings: tuple["Routing", ...], alias: str | None = None) -> None:
        self.routings, self.alias = routings, alias

    def take(self, name: str) -> None:
        """Counts a call that gk ran."""
        if _current_graph_task_id() < 0 or not in_derivative_formula():
            self.routings[-1].taken[self.alias or name] += 1

    def leave(self, name: str, obstacle: str) -> None:
        """Counts a call that gk does not run, and warns or raises."""
        if _current_graph_task_id() >= 0 and in_derivative_formula():
            return
        kind = f"{self.alias or name} {obstacle}"
        for routing in reversed(self.routings):
            if routing.strict:
                raise Error(f"gk does not run {kind}, and strict=True forbids leaving it to PyTorch")
            routing.left[kind] += 1
            if routing.left[kind] == 1:
                users = (i for i, frame in enumerate(callers(), 1) if package_of(frame) not in ("gk", "torch"))
                warnings.warn(f"gk does not run {kind}, so PyTorch does", FallbackWarning, stacklevel=next(users, 1))


LIVE: weakref.WeakSet[Context] = weakref.WeakSet()
"""The contexts of all threads. One goes when it is replaced or its thread ends, and no backward pass has it."""


class Override(threading.local):
    """The context, or lack of one, that gk has put around a call of PyTorch's kernel. It is empty at other times."""

    contexts: tuple[Context | None, ...] = ()


OVERRIDE = Override()


def current() -> Context | None:
    """The context of a call on this thread, if it is to be routed."""
    return OVERRIDE.contexts[0] if OVERRIDE.contexts else thread_state.load()


def within(context: Context | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call in another context, or in none."""
    outer, OVERRIDE.contexts = OVERRIDE.contexts, (context,)
    try:
        return function(*args, **kwargs)
    finally:
        OVERRIDE.contexts = outer


def routings() -> tuple["Routing", ...]:
    """This thread's routings, outermost first."""
    context = thread_state.load()
    return context.routings if context else ()


def set_routings(routings: tuple["Routing", ...]) -> None:
    """Replaces this thread's routings."""
    if routings:
        LIVE.add(context := Context(routings))
        thread_state.store(context)
    else:
        thread_state.clear()


def in_derivative_formula() -> bool:
    """During a backward pass, whether a call is PyTorch's own, and not a hook's or one that checkpointing repeats.

    The formulas are C++, so no Python lies between the engine and gk, unless a mode or subclass passes the call on.
    """
    outermost = None
    for frame in callers():
        if frame.f_code.co_name == "_engine_run_backward":
            break
        if package_of(frame) != "gk" and frame.f_globals.get("__name__") not in WRAPPERS:
            outermost = frame.f_code.co_name
    return outermost in (None, "__torch_dispatch__")


def callers() -> Iterator[FrameType]:
    """The frames of this thread, from the caller's outwards."""

    def outwards(frame: FrameType | None) -> Iterator[FrameType]:
        while frame:
            yield frame
            frame = frame.f_back

    return outwards(sys._getframe(1))


def package_of(frame: FrameType) -> str:
    """The top-level package of a frame's code."""
    return str(frame.f_globals.get("__name__")).partition(".")[0]
