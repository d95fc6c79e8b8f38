"""`gk.enable()`: an unmodified model's calls, run by gk.

Calls are taken in PyTorch's dispatcher, below autograd, autocast, `torch.func`, modes and tensor subclasses. All of
those see the ops and tensors that they would see without gk.
"""

from collections import Counter
from types import TracebackType

from . import context
from .context import FallbackWarning as FallbackWarning
from .kernels import KERNELS
from .registry import Registry, hidden_from_dynamo

REGISTRY = Registry(KERNELS)


class Routing:
    """What `gk.enable()` returns.

    Attributes:
        taken: How many calls of each op gk has run. Gradients are not counted.
        left: How many calls of each kind PyTorch has run, such as `mv of type torch.int64`.
    """

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.taken: Counter[str] = Counter()
        self.left: Counter[str] = Counter()

    def __repr__(self) -> str:
        return f"<gk.Routing: taken {dict(self.taken)}, left to PyTorch {dict(self.left)}>"

    @hidden_from_dynamo
    def __enter__(self) -> "Routing":
        routings = context.routings()
        if self not in routings:
            context.set_routings((*routings, self))
            REGISTRY.install()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.disable()

    @hidden_from_dynamo
    def disable(self) -> None:
        """Gives the calls back to PyTorch."""
        context.set_routings(tuple(routing for routing in context.routings() if routing is not self))


def enable(*, strict: bool = False) -> Routing:
    """Routes this thread's calls of PyTorch's ops to gk's ops of the same names.

    It lasts until the result's `disable()`, or to the end of a `with` block.

    Args:
        strict: Raise for a call that gk does not run, in place of leaving it to PyTorch with a warning for each kind.
    """
    return Routing(strict).__enter__()
