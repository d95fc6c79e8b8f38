"""Kernels that are built ahead."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from . import _native


def load_bundle(path: str | os.PathLike[str]) -> None:
    """Makes every later call that a bundle covers use it, with no compile and no tuning.

    Raises:
        Error: The file cannot be read, is no bundle, or is damaged.
    """
    _native.load_bundle(os.fspath(path))


@contextmanager
def record_bundle(path: str | os.PathLike[str], cards: str | Sequence[str] = ()) -> Iterator[None]:
    """Writes a bundle for the calls that all threads make during a `with` block, unless that raises.

    Args:
        path: The file to write.
        cards: Names such as `"h100"`. Calls on CPU tensors are planned for these by the cost model. Calls on CUDA
            tensors are always tuned for their own card.
    """
    path, recording = os.fspath(path), _native.Recording([cards] if isinstance(cards, str) else list(cards))
    try:
        yield
        recording.end(path)
    finally:
        recording.end(None)
