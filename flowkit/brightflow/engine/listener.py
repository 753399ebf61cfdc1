"""How training reports to its caller."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from flowkit.core.types import Progress, silent


@dataclass(frozen=True)
class Listener:
    """By default it ignores everything."""

    say: Callable[[str], None] = silent
    progress: Progress = silent
    judged: Callable[[Any, int, Mapping[str, Any]], None] = silent
    """Sees the network each time that it has been scored on known motion."""
