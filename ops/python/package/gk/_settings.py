"""How kernels are chosen, and counts of what was done."""

import os
import sys
from collections import Counter
from dataclasses import dataclass, fields
from importlib.util import find_spec
from typing import Literal

from . import _native

# PyTorch's wheels depend on NVIDIA's, which have NVRTC.
for package in getattr(find_spec("nvidia"), "submodule_search_locations", None) or []:
    _native.add_nvrtc_folder(os.path.dirname(package))

# Without the package's folder on its path, a worker could import `_native` only through `gk`, which imports PyTorch.
WORKER = "import sys; sys.path.append(sys.argv[1]); import _native; _native.serve_as_worker()"
# In an application that embeds Python, `sys.executable` is that application.
if os.path.basename(sys.executable or "").startswith("python"):
    _native.set_worker_command(sys.executable, ["-I", "-S", "-c", WORKER, os.path.dirname(_native.__file__)])

_native.initialise()


def set_tuning(level: Literal["off", "fast", "full"] | None) -> None:
    """Sets how many kernels are timed when a call is first met, for all threads. `None` goes back to `GK_TUNE`.

    Tuning is off regardless while `torch.use_deterministic_algorithms` or `torch.backends.cudnn.deterministic` is on.
    """
    _native.set_tuning(level)


def set_schedule(schedule: Literal["point", "fma", "mma", "wgmma"] | None) -> None:
    """Forces a schedule wherever it applies, for all threads. `None` goes back to `GK_SCHEDULE`."""
    _native.set_schedule(schedule)


@dataclass(frozen=True)
class Statistics:
    """What gk has done on GPUs. Subtract an earlier value to see what happened in between.

    Attributes:
        compiles: Kernels that NVRTC was asked to compile.
        cache_hits: Kernels that were read from the disk cache instead.
        tunings: Launches whose plans were timed.
        failures: Plans that were skipped because they failed to compile, load or launch.
        launches: Grids launched, by schedule. Tuning and replays of CUDA graphs are not counted.
        labels: The same launches, by the label of their plan.
    """

    compiles: int
    cache_hits: int
    tunings: int
    failures: int
    launches: Counter[str]
    labels: Counter[str]

    def __sub__(self, earlier: "Statistics") -> "Statistics":
        return Statistics(*(getattr(self, field.name) - getattr(earlier, field.name) for field in fields(self)))


def statistics() -> Statistics:
    """The counts so far in this process."""
    compiles, cache_hits, tunings, failures, launches, labels = _native.statistics()
    return Statistics(compiles, cache_hits, tunings, failures, +Counter(launches), +Counter(labels))
