"""Sizes past which input is refused at once. All lie above what real data needs."""

from data_pipelines.base.errors import InputError

MAX_PIXELS = 300_000_000  # the largest phone cameras give 200 million
MAX_IMAGE_BYTES = 1 << 30
MAX_FIELD_BYTES = 1 << 20
MAX_FEATURE_WIDTH = 1 << 18  # the raw pixels of a 224 x 224 photo are 150,528
# Of a classifier's labels:
LABEL_CHARACTERS = 200
CONTROL_CHARACTERS = r"\x00-\x1f\x7f-\x9f"  # none is allowed. For a regular expression's [ ]


def check_width(width: int, source: object) -> None:
    """Refuse rows of this `width`, from `source`, if they are empty or past the limit."""
    if width == 0:
        raise InputError(f"{source}: the rows have no features. Give at least one number a row.")
    if width > MAX_FEATURE_WIDTH:
        raise InputError(
            f"{source}: rows of {width:,} features are past the limit of {MAX_FEATURE_WIDTH:,}. "
            "Check that samples are rows and not columns, or reduce the features."
        )
