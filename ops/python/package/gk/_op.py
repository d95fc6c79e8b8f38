"""An op as PyTorch meets it: autocast, then autograd, then the kernel, in the dispatcher or around it."""

import hashlib
import os
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

from . import _native
from ._autograd import Gradient, Request, functions_for
from ._fake import fake_outputs
from ._native import Error
from ._spec import Node, Spec, variant

AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
SCHEMA_TYPES = {
    "tensor": "Tensor",
    "int": "SymInt",
    "float": "float",
    "bool": "bool",
    "tuple": "SymInt[]",
    "axes": "int[]",
}
REGISTRY = torch.library.Library("gk", "FRAGMENT")
REGISTERING = threading.Lock()
# A fork waits for the lock, so that the child has neither the lock held nor an op half registered.
os.register_at_fork(before=REGISTERING.acquire, after_in_parent=REGISTERING.release, after_in_child=REGISTERING.release)
DERIVED: dict[str, "Op"] = {}


class Op:
    """Calls take one argument for each of the spec's parameters: `None` for a default, and tuples in full."""

    via: "Op | None"
    gradient: Gradient
    function: Any
    level_function: Any
    widens = False  # Whether autocast casts to f32, rather than to its own type.

    def __init__(self, native: _native.Op, spec: Spec, name: str, autocast: Collection[str]) -> None:
        """Registers the op as `torch.ops.gk.<name>`. Autocast applies to it on the given types of device."""
        self.native, self.spec, self.autocast = native, spec, autocast
        self.derived: dict[Request, Op] = {}
        self.savers: dict[Hashable, Op | None] = {}
        self.castable = [p.kind == "tensor" and is_generic(spec.tensors[p.tensor]["elem"]) for p in spec.params]
        REGISTRY.define(name + schema(spec), tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
        self.custom = getattr(torch.ops.gk, name).default
        for key in ("CPU", "CUDA"):
            REGISTRY.impl(name, self._kernel(self._run), key)
        REGISTRY.impl(name, self._kernel(self._differentiate), "Autograd")
        for device in autocast:
            REGISTRY.impl(name, self._kernel(self._autocast), AUTOCAST_KEYS[device])
        torch.library.register_fake(self.custom, self._kernel(lambda args: fake_outputs(spec, args)), lib=REGISTRY)

    def link(self, library: Mapping[str, "Op"], outputs: int | None = None) -> None:
        """Finds the ops that the gradient names. Any outputs after the first `outputs` are there only to be saved."""
        self.via = library[self.spec.grad_via] if self.spec.grad_via else None
        self.gradient = Gradient(self, library, outputs)
        self.function, self.level_function = functions_for(self, self.gradient)

    def derive(self, request: Request) -> "Op":
        if request not in self.derived:
            self.derived[request] = registered(self.native.derive(request))
        return self.derived[request]

    def __call__(self, *args: Any) -> Any:
        if is_compiling() or has_torch_function(args) or torch._C._are_functorch_transforms_active():
            return self.custom(*args)
        if torch._C._is_tracing():
            pairs = zip(self.spec.params, args, strict=True)
            return self.custom(*(x if param.kind == "tensor" else untraced(x) for param, x in pairs))
        if self.autocast and torch._C._is_any_autocast_enabled():
            args = self._cast(args)
        return self._differentiate(args)

    def forward(self, *args: Any) -> Any:
        """Runs the op with no record for autograd."""
        result = self.native.direct(args)
        if result is not None:
            return self._changed(args, result) if self.spec.updated else result
        with torch._C._AutoDispatchBelowAutograd():
            return self.custom(*args)

    def level_forward(self, *args: Any) -> Any:
        """`forward` for one level of `torch.func`. The outer levels need autograd, which a `Function` switches off."""
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True):
            return self.forward(*args)

    def _run(self, args: tuple[Any, ...]) -> Any:
        result = self.native.run(args)
        return self._changed(args, result) if self.spec.updated else result

    def _changed(self, args: tuple[Any, ...], result: Any) -> Any:
        """Tells autograd that the `mut` arguments have changed, in case it has saved one."""
        torch.autograd.graph.increment_version([args[self.spec.position(tensor)] for tensor in self.spec.updated])
        return result if self.spec.outputs else None

    def _kernel(self, body: Callable[[tuple[Any, ...]], Any]) -> Callable[..., Any]:
        """The dispatcher leaves out trailing arguments that have their defaults."""
        count = len(self.spec.params)
        return lambda *args: body(args + (None,) * (count - len(args)))

    def _cast(self, args: Sequence[Any]) -> tuple[Any, ...]:
        def cast(x: Any) -> Any:
            if not isinstance(x, Tensor) or not x.is_floating_point() or x.dtype == torch.float64:
                return x
            device = x.device.type
            enabled = device in self.autocast and torch.is_autocast_enabled(device)
            return x.to(torch.float32 if self.widens else torch.get_autocast_dtype(device)) if enabled else x

        return tuple([cast(x) if castable else x for x, castable in zip(args, self.castable, strict=True)])

    def _autocast(self, args: tuple[Any, ...]) -> Any:
        args = self._cast(args)
        with torch._C._DisableAutocast():
            return self.custom(*args)

    def _differentiate(self, args: tuple[Any, ...]) -> Any:
        if (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)) or has_tangent(args):
            return self._track(args)
        return self.forward(*args)

    def _track(self, args: tuple[Any, ...]) -> Any:
        if self.spec.updated:
            raise Error(f"{self.spec.name} changes an argument, so it has no gradient; call it under torch.no_grad()")
        if self.via:
            return self._track_through(self.via, args)
        if torch._C._are_functorch_transforms_active():
            # The call has come through the dispatcher, which takes `torch.func`'s levels one at a time.
            with enable_single_level_autograd_function():
                return self.level_function.apply(*args)
        if saver := self._saver(args):
            return self._track_through(saver, args)
        # `Function.apply` is slow, and adds to its base class only what `torch.func` needs.
        return super(torch.autograd.Function, self.function).apply(*args)  # type: ignore[misc]

    def _track_through(self, other: "Op", args: tuple[Any, ...]) -> Any:
        outputs, count = other._track(args), len(self.spec.outputs)
        return outputs if len(other.spec.outputs) == count else outputs[0] if count == 1 else outputs[:count]

    def _saver(self, args: tuple[Any, ...]) -> "Op | None":
        """The op that also gives what this call's derived gradients would otherwise compute again, if there is any."""
        # An exported program may name only ops that a new process has.
        if not self.gradient.may_save or forward_ad._current_level >= 0 or torch.compiler.is_exporting():
            return None
        tensors = [args[i] for i, _ in self.gradient.tensor_params]
        key = tuple([(x.dtype, x.requires_grad) if isinstance(x, Tensor) else None for x in tensors])
        if key not in self.savers:
            found = self.native.saving(self.gradient.request_for(args))
            self.savers[key] = found and registered(found, len(self.spec.outputs))
        return self.savers[key]


def registered(native: _native.Op, outputs: int | None = None) -> Op:
    """An op that the compiler has derived. `outputs` is for `Op.link`."""
    digest = digest_of([native])
    with REGISTERING:
        if digest not in DERIVED:
            spec = Spec(native.describe())
            DERIVED[digest] = Op(native, spec, f"{spec.name}_{digest}", [])
            DERIVED[digest].link({}, outputs)
        return DERIVED[digest]


def digest_of(natives: Sequence[_native.Op]) -> str:
    """Names ops after their content, so that neither another spec nor `torch.compile`'s cache confuses them."""
    return hashlib.sha256("".join(native.describe() for native in natives).encode()).hexdigest()[:16]


def is_generic(elem: Node) -> bool:
    """Whether a tensor's type narrows with the op's type parameters. A fixed type and `acc(T)` do not."""
    tag, contents = variant(elem)
    return tag == "Param" or (tag == "Promote" and all(map(is_generic, contents)))


def untraced(value: Any) -> Any:
    """Under `torch.jit.trace` sizes are tensors. As arguments they must be constants, which it warns of."""
    if isinstance(value, tuple):
        return tuple(map(untraced, value))
    return value.item() if isinstance(value, Tensor) else value


def has_tangent(args: Sequence[Any]) -> bool:
    """Whether forward-mode differentiation follows any argument."""
    return forward_ad._current_level >= 0 and any(
        isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None for x in args
    )


def schema(spec: Spec) -> str:
    """The op's signature in the dispatcher's notation."""
    params = [
        f"{SCHEMA_TYPES[param.kind]}{f'(a{i}!)' * (param.tensor in spec.updated)}{'?' * param.optional} "
        f"{param.name}{'=None' * (i >= spec.required)}"
        for i, param in enumerate(spec.params)
    ]
    outputs = ", ".join(["Tensor"] * len(spec.outputs))
    return f"({', '.join(params)}) -> {outputs if len(spec.outputs) == 1 else f'({outputs})'}"
