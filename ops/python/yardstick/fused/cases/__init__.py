"""The cases. Each module here has those of the spec file of its name."""

from ..case import Case
from . import (
    attention,
    attention_variants,
    matmuls,
    model_convolutions,
    model_linears,
    norms,
    sequences,
    training,
    vision,
)
from .inputs import Sizes

FAMILIES = (
    "dot",
    "dot-models",
    "reduction",
    "memory",
    "by-hand",
    "quantised",
    "ragged",
    "effects",
    "attention",
    "attention-variants",
    "attention-gradient",
    "gradient",
)


def all_cases(tiny: bool) -> list[Case]:
    """Every case, family by family."""
    modules = (
        matmuls,
        vision,
        sequences,
        norms,
        training,
        attention,
        attention_variants,
        model_linears,
        model_convolutions,
    )
    cases = [case for module in modules for case in module.cases(Sizes(tiny))]
    return sorted(cases, key=lambda case: FAMILIES.index(case.family))
