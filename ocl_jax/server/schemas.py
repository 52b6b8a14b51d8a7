"""The JSON that the server takes and gives. The OpenAPI page is made from these."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from data_pipelines.base.limits import CONTROL_CHARACTERS, LABEL_CHARACTERS
from ocl_jax.server import limits

Text = Annotated[str, Field(max_length=LABEL_CHARACTERS, pattern=f"^[^{CONTROL_CHARACTERS}]*$")]
# A memory whose labels are numbers gives them as numbers, so they must be taken back.
GivenLabel = Annotated[Text, BeforeValidator(lambda x: str(x) if type(x) is int else x)]
Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Ids = Annotated[list[Count], Field(min_length=1, max_length=limits.IDS)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _OfSamples(_Request):
    expected: list[GivenLabel] | None = Field(
        None,
        max_length=limits.IDS,
        description='Their present labels: one for all, or one each. "" is a photo that is not '
        "taught. One that is already as the change would leave it passes.",
    )


class Relabelling(_OfSamples):
    """Samples, and the label that they get."""

    ids: Ids
    label: GivenLabel


class Confirming(_OfSamples):
    """Samples whose labels a person has checked. Without `is_right`, that is taken back."""

    ids: Ids
    is_right: bool = True


class Forgetting(_OfSamples):
    """Samples to forget: those with these `ids`, or all of a class, which has `expected_count`."""

    ids: Ids | None = None
    label: GivenLabel | None = None
    expected_count: Count | None = None


class Renaming(_Request):
    """A class, and its new name. If another has that name, the two are merged."""

    old: GivenLabel
    new: GivenLabel
    expected_counts: tuple[Count, Count] | None = Field(
        None, description="The samples of `old` and of `new`, which has 0 if it is no class."
    )


class Learned(BaseModel):
    """An uploaded image's sample, which is `new`, or was there and is `corrected` or `known`."""

    id: int
    outcome: str


class Changed(BaseModel):
    """The number of samples in the memory after a change."""

    samples: int


class Health(BaseModel):
    """`ok`; or `stale`, with status 503, while the directory's last save cannot be read."""

    status: str
    read_only: bool


class Status(BaseModel):
    """The running accuracy: of all the `scored` samples, and of the last hundred."""

    samples: int
    scored: int
    accuracy: float | None
    recent_accuracy: float | None
    checkpoint: int
    read_only: bool
    is_stale: bool = Field(description="Whether a newer save cannot be read.")


class Doubted(BaseModel):
    """A sample whose neighbours suggest another label; `doubt` runs from 0 to 1."""

    id: int
    label: str | int
    suggestion: str | int
    doubt: float
    path: str


class Strength(BaseModel):
    """The share of a class that is recognised when left out, and the class that takes the most."""

    label: str | int
    recall: float | None
    taken_for: str | int | None
