from collections.abc import Callable

from ..model.engine.sequence import Grammar
from ..weights.checkpoint import Checkpoint


def grammar_factory(checkpoint: Checkpoint) -> Callable[[str], Grammar] | None:
    return None
