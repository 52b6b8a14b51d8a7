"""The rules of reading that a run or a classifier keeps for as long as it lives."""

import dataclasses
import math

from data_pipelines.base.errors import require

RULES = 3  # the format version in which the rules of reading last changed


@dataclasses.dataclass(frozen=True)
class Rendering:
    """How pictures become 8-bit RGB: by these `levels` and `rules`, as in `DataOptions`."""

    levels: str = "auto"
    rules: int = RULES

    @property
    def window(self) -> tuple[float, float] | None:
        """The values that become black and white, if `levels` gives them."""
        try:
            black, white = map(float, self.levels.split(","))
        except ValueError:
            return None
        return (black, white) if -math.inf < black < white < math.inf else None

    def __post_init__(self) -> None:
        is_valid = self.levels in ("auto", "each") or self.window is not None
        require(is_valid, "--levels", self.levels, "auto, each, or BLACK,WHITE such as 0,4095")
