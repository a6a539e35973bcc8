from .assertions import assert_equivalent as assert_equivalent
from .extending import FEATURES as FEATURES, KernelMaker as KernelMaker, extend as extend
from .properties import check_pass as check_pass
from .strategies import (
    VARIABLES as VARIABLES,
    budgets as budgets,
    expressions as expressions,
    inputs as inputs,
    kernels as kernels,
    masks as masks,
    types as types,
)
