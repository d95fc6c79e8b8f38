"""GPU ops from short specs, for PyTorch.

`gk.conv2d` and the other ops take and return PyTorch tensors, and are differentiable. `gk.enable()` routes an
unmodified model to them, and `gk.load` compiles specs of your own.
"""

from . import ops as ops
from ._bundle import load_bundle as load_bundle
from ._bundle import record_bundle as record_bundle
from ._library import Library as Library
from ._library import compile as compile
from ._library import load as load
from ._native import Error as Error
from ._native import SpecError as SpecError
from ._native import __version__ as __version__
from ._routing import FallbackWarning as FallbackWarning
from ._routing import Routing as Routing
from ._routing import enable as enable
from ._settings import Statistics as Statistics
from ._settings import set_schedule as set_schedule
from ._settings import set_tuning as set_tuning
from ._settings import statistics as statistics
from .ops import *  # noqa: F403

# isort: split
from ._functional import attention as attention  # type: ignore[assignment]
from ._functional import layer_norm as layer_norm  # type: ignore[assignment]
from ._functional import rms_norm as rms_norm  # type: ignore[assignment]
from ._functional import softmax as softmax  # type: ignore[assignment]
