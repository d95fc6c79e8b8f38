"""The Python function of an op, and its type stub."""

import math
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from ._host import Scope
from ._op import Op
from ._out import Into, takes_out
from ._spec import Param, Spec, identifier
from ._sugar import Sugared, takes_named_padding

ANNOTATIONS = {
    "tensor": "Tensor",
    "int": "int | Sequence[int]",
    "float": "float",
    "bool": "bool",
    "tuple": "int | Sequence[int]",
    "axes": "int | Sequence[int]",
}
WITH_INDICES = "_with_indices"


def default_of(spec: Spec, param: Param) -> Any:
    """A parameter's default if that is one finite constant. `None` also stands for the default."""
    if not param.default or param.kind == "axes" or any(expr != param.default[0] for expr in param.default):
        return None
    try:
        value = Scope(spec, []).evaluate(param.default[0])
    except (IndexError, ArithmeticError):  # it uses another argument, or the call will be refused
        return None
    return value if math.isfinite(value) else None


def parameters(spec: Spec, library: Mapping[str, Op], typed: bool, flag: str = "bool = False") -> list[str]:
    """The function's parameters, as source. `flag` is the type and default of `return_indices`."""

    def source(param: Param, has_default: bool) -> str:
        default, annotation = default_of(spec, param), ANNOTATIONS[param.kind]
        annotation += " | str" if param.name == "padding" and takes_named_padding(spec) else ""
        annotation += " | None" if param.optional and default is None else ""
        return param.name + (f": {annotation}" if typed else "") + (f" = {default}" if has_default else "")

    listed = [source(param, i >= spec.required) for i, param in enumerate(spec.params)]
    if has_indices_flag(spec, library):
        listed.append(f"return_indices: {flag}" if typed else "return_indices = False")
    return listed


def keywords(spec: Spec, annotation: str = "") -> list[str]:
    """The parameters that can only be given by name."""
    return [f"out{annotation} = None"] if takes_out(spec) else []


def has_indices_flag(spec: Spec, library: Mapping[str, Op]) -> bool:
    """Whether the op is one of a pair `x` and `x_with_indices`, which both take `return_indices`, as in PyTorch."""
    base = spec.name.removesuffix(WITH_INDICES)
    names = [
        [param.name for param in library[name].spec.params] for name in (base, base + WITH_INDICES) if name in library
    ]
    return len(names) == 2 and names[0] == names[1] and "return_indices" not in names[0]


def twin_of(spec: Spec, library: Mapping[str, Op]) -> Op | None:
    """The op that `return_indices=True` runs instead."""
    return library.get(spec.name + WITH_INDICES) if has_indices_flag(spec, library) else None


def docstring(spec: Spec) -> str:
    """The spec's doc comments, with each tensor's shape."""

    def entry(name: str, tensor: int, doc: str) -> str:
        shape = f"`[{', '.join(spec.dim_names(tensor))}]`. " if tensor >= 0 else ""
        return textwrap.fill(f"{name}: {shape}{doc}", 112, initial_indent="    ", subsequent_indent="        ")

    args = [entry(param.name, param.tensor, param.doc) for param in spec.params if param.doc or param.kind == "tensor"]
    returns = [entry(spec.tensors[tensor]["name"], tensor, "") for tensor in spec.outputs]
    results = ["", "Returns:", *returns] if returns else []
    return "\n".join([spec.doc.strip(), "", "Args:", *args, *results]).strip()


def function_of(op: Op, library: Mapping[str, Op]) -> Callable[..., Any]:
    """The op as users call it. It is compiled from source, since nothing else binds arguments as quickly."""
    spec, twin = op.spec, twin_of(op.spec, library)
    # Only identifiers and numbers reach the source. The prefix keeps the function's own names from its parameters'.
    prefix = "gk_"
    while any(param.name.startswith(prefix) for param in spec.params):
        prefix += "_"
    named = keywords(spec)
    source = textwrap.dedent(f"""
        def function({", ".join([*parameters(spec, library, typed=False), *["*"] * len(named), *named])}):
            $args = ({"".join(f"{param.name}, " for param in spec.params)})
            {f"if return_indices: return $twin(*$args{', out=out' * len(named)})" if twin else ""}
            {"if out is not None: return $into(out, $args)" * len(named)}
            if not $compiling():
                $result = $shortcut($args)
                if $result is not None:
                    return $result
                if $proxy := $find_proxy($args):
                    return $proxy[0].tracer.create_proxy("call_function", $function, $args, {{}})
            return $general(*$args)
    """)
    used = {
        "compiling": is_dynamo_compiling,
        "shortcut": op.native.shortcut,
        "general": Sugared(op),
        "into": Into(op),
        "twin": twin and function_of(twin, library),
        "find_proxy": lambda args: [x for x in args if isinstance(x, Proxy)],
    }
    namespace: dict[str, Any] = {prefix + name: value for name, value in used.items()}
    exec(compile(source.replace("$", prefix), f"<gk op {spec.name}>", "exec"), namespace)
    function: Callable[..., Any] = namespace["function"]
    # `torch.fx.symbolic_trace` records the function whole, since the shorthands need shapes, which it does not have.
    namespace[prefix + "function"] = function
    function.__name__ = function.__qualname__ = identifier(spec.name, library)
    function.__module__, function.__doc__ = "gk", docstring(spec)
    function.op = op.custom  # type: ignore[attr-defined]
    return function


def stub_of(op: Op, library: Mapping[str, Op]) -> str:
    """The function's declaration in a `.pyi` file."""

    def declare(listed: list[str], result: Op, body: str) -> str:
        count = len(result.spec.outputs)
        returns = "Tensor" if count == 1 else f"tuple[{', '.join(['Tensor'] * count)}]" if count else "None"
        named = keywords(result.spec, f": {returns} | None")
        listed = [*listed, *["*"] * ("*" not in listed) * len(named), *named]
        return "\n".join([f"def {op.spec.name}(", *(f"    {item}," for item in listed), f") -> {returns}:{body}\n"])

    body = "\n" + textwrap.indent(f'"""{docstring(op.spec)}\n"""', "    ")
    twin = twin_of(op.spec, library)
    if not twin:
        return declare(parameters(op.spec, library, typed=True), op, body)
    without = parameters(op.spec, library, typed=True, flag="Literal[False] = False")
    *rest, flag = parameters(op.spec, library, typed=True, flag="Literal[True]")
    return f"@overload\n{declare(without, op, body)}\n@overload\n{declare([*rest, '*', flag], twin, body)}"
