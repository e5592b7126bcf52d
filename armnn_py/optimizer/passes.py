"""The graph passes, in the order in which they run."""

from .fold_constants import fold_constants
from .fold_pad import fold_pad
from .fuse_activation import fuse_activation
from .rewriting import Rule

# The keys are the names that `OptimizerOptions.disabled_passes` takes.
PASSES: dict[str, Rule] = {
    "fold_constants": fold_constants,
    "fold_pad": fold_pad,
    "fuse_activation": fuse_activation,
}
