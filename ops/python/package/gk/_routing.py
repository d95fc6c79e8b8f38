"""`gk.enable()`: an unmodified model's calls, run by gk."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from types import FunctionType, TracebackType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from ._library import FUNCTIONS, SHIPPED
from ._native import Error


class FallbackWarning(UserWarning):
    """`gk.enable()` left a kind of call to PyTorch."""


class Route:
    """From PyTorch's spellings of an op to gk's."""

    def __init__(self, name: str) -> None:
        spec = SHIPPED[name].spec
        self.name, self.function = name, FUNCTIONS[name]
        self.names = list(inspect.signature(self.function).parameters)
        self.dtypes = {param.name: list(spec.accepted(param.tensor)) for param in spec.params if param.kind == "tensor"}
        self.axes_at = len(spec.params) - 1 if spec.params[-1].kind == "axes" else None

    def gather(self, args: Sequence[Any]) -> Sequence[Any]:
        """`x.flip(0, 1)` lists its axes one by one."""
        at = self.axes_at
        return (*args[:at], args[at:]) if at is not None and len(args) > at + 1 else args

    def obstacle(self, args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
        """What makes this a kind of call that gk does not run."""
        for name, value in (*zip(self.names, args, strict=False), *kwargs.items()):
            if name not in self.names:
                return f"with `{name}=`"
            if name in self.dtypes and isinstance(value, Tensor):
                if not (value.is_cuda or value.is_cpu):
                    return f"on the {value.device.type} device"
                if value.is_nested or value.layout != torch.strided:
                    return "of a nested tensor" if value.is_nested else f"of layout {value.layout}"
                if value.dtype not in self.dtypes[name]:
                    return f"of type {value.dtype}"
                if type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__ and not is_compiling():
                    return f"of a {type(value).__name__}"
        return None


ROUTES = {
    getattr(holder, route.name): route
    for route in map(Route, FUNCTIONS)
    for holder in (torch, torch.nn.functional, torch._C._nn, Tensor)
    if hasattr(holder, route.name)
}
BACKWARD_PASSES = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)


class Routing(TorchFunctionMode):
    """What `gk.enable()` returns.

    Attributes:
        taken: How many calls of each op gk has run, outside `torch.compile`.
        left: How many calls of each kind PyTorch has run, such as `mv of type torch.int64`.
    """

    def __init__(self, strict: bool) -> None:
        super().__init__()
        self.strict = strict
        self.taken: Counter[str] = Counter()
        self.left: Counter[str] = Counter()

    def __repr__(self) -> str:
        return f"<gk.Routing: taken {dict(self.taken)}, left to PyTorch {dict(self.left)}>"

    def __enter__(self) -> "Routing":
        if self not in torch.overrides._get_current_function_mode_stack():
            torch._C._push_on_torch_function_stack(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.disable()

    def disable(self) -> None:
        """Gives the calls back to PyTorch."""
        modes = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
        for mode in reversed(modes):
            if mode is not self:
                torch._C._push_on_torch_function_stack(mode)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in ROUTES:
            if func in BACKWARD_PASSES and not is_compiling():
                return self._run_backward(func, args, kwargs)
            return func(*args, **kwargs)
        route = ROUTES[func]
        given = {name: value for name, value in kwargs.items() if name != "out" or value is not None}
        obstacle = route.obstacle(args, given)
        if obstacle:
            self._leave(f"{route.name} {obstacle}")
            return func(*args, **kwargs)
        result = route.function(*route.gather(args), **given)
        if not is_compiling():
            self.taken[route.name] += 1
        return result

    def _leave(self, kind: str) -> None:
        if self.strict:
            raise Error(f"gk does not run {kind}, and strict=True forbids leaving it to PyTorch")
        self.left[kind] += 1
        if self.left[kind] == 1:
            warnings.warn(f"gk does not run {kind}, so PyTorch does", FallbackWarning, stacklevel=3)

    def _run_backward(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Keeps routing during a backward pass, where activation checkpointing repeats calls that must not differ.

        A mode is off while it handles a call, and switching it on around `func` would only bring the call back here.
        So a copy of `func` runs, which switches it on around the autograd engine alone.
        """
        if torch.overrides.has_torch_function(torch.utils._pytree.tree_leaves(args)):
            return func(*args, **kwargs)
        if func is Tensor.backward:
            func, kwargs = (
                torch.autograd.backward,
                {"grad_tensors" if k == "gradient" else k: v for k, v in kwargs.items()},
            )

        def run_engine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return torch.autograd.graph._engine_run_backward(*args, **kwargs)

        names = {**func.__globals__, "_engine_run_backward": run_engine}
        return FunctionType(func.__code__, names, func.__name__, func.__defaults__, func.__closure__)(*args, **kwargs)


def enable(*, strict: bool = False) -> Routing:
    """Routes this thread's calls of PyTorch's ops to gk's ops of the same names.

    It lasts until the result's `disable()`, or to the end of a `with` block.

    Args:
        strict: Raise for a call that gk does not run, in place of leaving it to PyTorch with a warning for each kind.
    """
    return Routing(strict).__enter__()
