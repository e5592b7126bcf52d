"""Filling the caches for a loaded model."""

from __future__ import annotations

from ..api.model import Model
from ..compiler.covering import cover
from ..core.cache import report
from ..core.errors import InvalidArgumentError, UnsupportedError
from ..core.input_shapes import stated_ranges, unstated
from ..core.resources import no_full_collections
from ..generation.decoder import defaults
from ..generation.preparing import cover_steps, decoder_roles
from .files import Wanted

_USUAL_SIZES = range(1, 513)


@no_full_collections()
def warm(model: Model, wanted: Wanted) -> None:
    """A free dimension without a range is a batch of 1 if it comes first, and else has the usual sizes."""
    compiled, outline = model._package, model._package.network.outline
    ranges = stated_ranges(outline.shapes, wanted.shapes)
    guessed = unstated(outline.shapes, ranges)
    for _, axis, symbol in guessed:
        ranges.setdefault(symbol, _USUAL_SIZES if axis else range(1, 2))
    try:
        if roles := decoder_roles(compiled, model._config):
            length = wanted.context_length or defaults(compiled, roles, model._config)[1]
            cover_steps(compiled, roles, ranges, length, wanted.most_decided)
        if not (roles and guessed):
            cover(compiled.network, ranges, wanted.most_decided)
    except (InvalidArgumentError, UnsupportedError) as error:
        if not guessed:
            raise
        report(f"the usual sizes are not all compiled: {error}")
    compiled.store()
