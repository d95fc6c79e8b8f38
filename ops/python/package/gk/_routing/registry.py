"""Puts kernels into PyTorch's dispatcher, and takes them out again when no thread is routing.

The dispatcher's tables are shared by all threads, which read them with no lock and without the GIL. A thread that
meets a kernel as it is added gets the old one or the new one. One that meets it as it is removed can crash. So kernels
stay until calls keep passing through them for nothing, and then go only while all other threads stand still.
"""

import os
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame
from torch._ops import OpOverload

from .. import _native
from . import context

Kernel = Callable[..., Any]
"""It takes the call's dispatch keys, and then the op's arguments."""

Handler = Callable[[context.Context, Kernel, DispatchKeySet, tuple[Any, ...], dict[str, Any]], Any]
"""What is done with a call on a thread that is routing. The kernel is the one that PyTorch would have run."""

Function = TypeVar("Function", bound=Callable[..., Any])

# Every call passes `BackendSelect` just before its device's kernel, whatever the device and layout.
BACKENDS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
# An op that PyTorch builds from others is taken apart at these keys, and gets further only in inference mode.
AUTOGRAD_KEYS = [f"Autograd{device}" for device in ("CPU", "CUDA", "Meta", "MPS", "XPU", "Other")]
# No tensor has this key. A call gets to it only by being sent there.
SPARE_KEY = "CustomRNGKeyId"

IDLE_CALLS = 32
"""How many calls pass through for nothing between two looks at the other threads, at first."""
STILL_SECONDS = 0.05
"""How long the other threads must stand still: far longer than a call takes to cross the dispatcher."""


def hidden_from_dynamo(function: Function) -> Function:
    """Keeps `torch.compile` from compiling a function that it finds running, or any that it calls."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class Look(NamedTuple):
    """What a thread saw of the others."""

    thread: int
    time: float
    positions: list[tuple[int, int, int]]


class Registry:
    """Handlers of PyTorch's ops, in the dispatcher or out of it."""

    def __init__(self, handlers: Mapping[tuple[OpOverload, str], Handler]) -> None:
        """Each handler is for an op and a dispatch key."""
        self.handlers = handlers
        self.library: Any = None
        self.lock = threading.Lock()
        self.idle_calls, self.patience = 0, IDLE_CALLS
        self.look: Look | None = None
        self.kept: list[Any] = []
        """Every kernel that was ever added, since a thread may be waiting for the GIL inside one as it is removed."""
        os.register_at_fork(after_in_child=lambda: setattr(self, "lock", threading.Lock()))

    def install(self) -> None:
        """Adds the kernels, unless they are there. The caller's context must be live already."""
        with self.lock:
            self.idle_calls, self.look = 0, None
            if self.library is not None:
                return
            # Unlike `torch.library.Library`, this does not remove its kernels at exit, while threads may still run.
            library: Any = torch._C._dispatch_library("IMPL", "aten", "")
            for (op, key), handler in self.handlers.items():
                kernel = self._kernel(handler, pytorchs_kernel(op, key))
                library.impl(op.name(), torch._C._dispatch_key_parse(key), kernel, True)
                self.kept.append(torch.library.get_kernel(op, torch._C._dispatch_key_parse(key)))
            self.library = library
            self._tell_python_dispatcher()

    def _kernel(self, handler: Handler, pytorch: Kernel) -> Kernel:
        current = context.current

        @hidden_from_dynamo
        def kernel(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
            if routing := current():
                return handler(routing, pytorch, keys, args, kwargs)
            if not context.LIVE:
                self._note_idle_call()
            return pytorch(keys, *args, **kwargs)

        return kernel

    def _note_idle_call(self) -> None:
        thread = threading.get_ident()
        if self.look and self.look.thread != thread:
            self.look = None
        self.idle_calls += 1
        # A hook for saved tensors runs in the middle of another call, which has already chosen its kernels.
        if self.idle_calls >= self.patience and not torch._C._autograd._top_saved_tensors_default_hooks(True):
            self.idle_calls = 0
            with self.lock:
                if self.library is not None and not context.LIVE:
                    self._try_removal(thread)

    def _try_removal(self, thread: int) -> None:
        look, now = self.look, time.monotonic()
        if look and now - look.time < STILL_SECONDS:
            return
        # With no earlier look, the only safe state is to have no other thread.
        if _native.call_if_still(look.positions if look else [], self.library.reset):
            # A program that keeps going in and out of routing soon stops paying for this.
            self.library, self.patience = None, 2 * self.patience
            self._tell_python_dispatcher()
        else:
            self.look = Look(thread, now, _native.thread_positions())

    def _tell_python_dispatcher(self) -> None:
        for op, _ in self.handlers:
            op._dispatch_cache.clear()


def pytorchs_kernel(op: OpOverload, key: str) -> Kernel:
    """What runs in place of a kernel at this key while there is none."""
    redispatch = op._handle.redispatch_boxed

    def below(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        return redispatch(keys & BACKENDS, *args, **kwargs)

    if key not in AUTOGRAD_KEYS:
        return below
    composite = torch.library.get_kernel(op, torch._C._dispatch_key_parse(key)).call_boxed
    python_dispatcher, in_python = DispatchKey.PythonDispatcher, op.py_kernels

    def taken_apart(keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        # Tracers prefer the op's definition in Python, if it has one, since that allows for symbolic sizes.
        if keys.has(python_dispatcher) and DispatchKey.CompositeImplicitAutograd in in_python:
            return in_python[DispatchKey.CompositeImplicitAutograd](*args, **kwargs)
        return composite(keys, *args, **kwargs)

    return taken_apart
