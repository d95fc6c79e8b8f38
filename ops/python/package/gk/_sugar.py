"""The shorthands of PyTorch's functions. An op gets each one if its spec has the names that it needs."""

from typing import Any

from ._batch import batch_of
from ._native import Error
from ._op import Op
from ._spec import Param, Spec


def takes_named_padding(spec: Spec) -> bool:
    """Whether `padding` can be `"same"` or `"valid"`."""
    return {"weight", "stride", "padding", "padding_end", "dilation"} <= {param.name for param in spec.params}


class Sugared:
    """Calls an op with one argument for each of its parameters, as a user may write them."""

    def __init__(self, op: Op) -> None:
        self.op, self.spec = op, op.spec
        self.names = [param.name for param in op.spec.params]
        self.scalars = [(i, param) for i, param in enumerate(op.spec.params) if param.kind != "tensor"]
        self.named_padding = takes_named_padding(op.spec)
        self.batch = batch_of(op.spec)

    def __call__(self, *args: Any) -> Any:
        full = list(args)
        for i, param in self.scalars:
            if full[i] is not None:
                full[i] = self._spell_out(param, full[i])
        if self.named_padding and isinstance(full[self.names.index("padding")], str):
            self._resolve_padding(full)
        if self.batch is None or not self.batch.is_left_out(full):
            return self.op(*full)
        outputs = self.op(*self.batch.add(full))
        if isinstance(outputs, tuple):
            return tuple([output.squeeze(0) for output in outputs])
        return None if outputs is None else outputs.squeeze(0)

    def _spell_out(self, param: Param, value: Any) -> Any:
        if type(value) is int and param.kind != "axes":
            return (value,) * len(param.variables) if param.kind == "tuple" else value
        if isinstance(value, str):
            return value
        items = tuple(value) if isinstance(value, (tuple, list)) else (value,)
        count = len(param.variables)
        if param.kind == "axes":
            return items
        if len(items) == 0 and param.optional:
            return None
        if len(items) not in (1, count):
            expected = f"one integer or {count}" if param.kind == "tuple" else "one value"
            raise Error(f"{self.spec.name}: `{param.name}` must be {expected}, but is {value}")
        return items * (count // len(items)) if param.kind == "tuple" else items[0]

    def _resolve_padding(self, args: list[Any]) -> None:
        start, end = self.names.index("padding"), self.names.index("padding_end")
        mode, param = args[start], self.spec.params[start]
        count = len(param.variables)

        def each(name: str) -> tuple[Any, ...]:
            value = args[self.names.index(name)]
            return value if isinstance(value, tuple) else (1 if value is None else value,) * count

        if mode not in ("same", "valid") or args[end] is not None:
            raise Error(f"{self.spec.name}: a padding by name is 'same' or 'valid', with no padding_end; got '{mode}'")
        totals = [0] * count
        if mode == "same":
            if any(stride != 1 for stride in each("stride")):
                raise Error(f"{self.spec.name}: padding='same' needs a stride of 1, got {each('stride')}")
            # A weight of too few dimensions is refused later, with a better message than this could give.
            taps = ((1,) * count + tuple(args[self.names.index("weight")].shape))[-count:]
            totals = [dilation * (size - 1) for dilation, size in zip(each("dilation"), taps, strict=True)]
        args[start] = self._spell_out(param, [total // 2 for total in totals])
        args[end] = self._spell_out(param, [total - total // 2 for total in totals])
