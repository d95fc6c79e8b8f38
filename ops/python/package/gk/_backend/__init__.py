"""`torch.compile(model, backend="gk")`: Inductor, with each convolution and matrix product run from a spec.

| Module | Does |
|---|---|
| `products` | Says how a spec writes each of them |
| `groups` | Gathers the pointwise work and the statistics that can run with one |
| `printer` | Writes a group as a spec |
| `rewrite` | Puts a call of that spec in the group's place, and chooses layouts |
| `ahead` | Compiles the specs while Inductor compiles the rest |
"""

import hashlib
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx import Graph, GraphModule

from .._native import __version__
from .ahead import compile_ahead, compiling_ahead
from .groups import gather
from .operators import is_mutation
from .printer import Printed
from .products import Left, products_of
from .rewrite import Rewriter
from .run import RUN

log = logging.getLogger("gk.backend")


@cache
def version() -> str:
    """Changes whenever the pass may rewrite a graph differently."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{__version__} {hashlib.sha256(sources).hexdigest()}"


class Fuse(CustomGraphPass):
    """The pass. It runs after Inductor's own, and after one that the user has set."""

    def __init__(self, on_cpu: bool, earlier: Any) -> None:
        self.on_cpu, self.earlier = on_cpu, earlier

    def uuid(self) -> Any:
        """Part of the key of Inductor's cache. Without one, nothing is cached."""
        if self.earlier is None:
            return version(), self.on_cpu
        earlier = self.earlier.uuid() if isinstance(self.earlier, CustomGraphPass) else None
        return earlier and (version(), self.on_cpu, earlier)

    def __call__(self, graph: Graph) -> None:
        if self.earlier is not None:
            self.earlier(graph)
        rewriter, is_pure = None, True
        for node in list(graph.nodes):
            is_pure &= not is_mutation(node)
            try:
                for product in products_of(node, self.on_cpu):
                    if not is_pure:
                        raise Left("it follows an update in place")
                    rewriter = rewriter or Rewriter(graph)
                    printed = Printed(gather(product))
                    rewriter.replace(printed)
                    log.info("%s runs from this spec:\n%s", node.name, printed.text)
            except Left as why:
                log.info("%s is left to Inductor: %s", node.name, why)
        if rewriter:
            rewriter.finish()
            for call in graph.find_nodes(op="call_function", target=RUN):
                compile_ahead(*call.meta["eager_input_vals"][0])


def backend(
    graph: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    """Takes Inductor's modes and options, and `gk.cpu`."""
    options = dict(options or {})
    on_cpu = bool(options.pop("gk.cpu", False))
    patches = torch._TorchCompileInductorWrapper(mode, options, None).config
    earlier = patches.get("post_grad_custom_post_pass", config.post_grad_custom_post_pass)
    # Unlike a `with` round this call, patches also reach the backward graph, which is compiled later.
    patches["post_grad_custom_post_pass"] = Fuse(on_cpu, earlier)
    return compile_fx(graph, inputs, compiling_ahead()(compile_fx_inner), patches)
