"""The JSON that the server takes and gives. The OpenAPI page is made from these."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictInt

from data_pipelines.base.limits import CONTROL_CHARACTERS, LABEL_CHARACTERS
from ocl_jax.server import limits

Text = Annotated[str, Field(max_length=LABEL_CHARACTERS, pattern=f"^[^{CONTROL_CHARACTERS}]*$")]
# A memory whose labels are numbers gives them as numbers, so they must be taken back.
GivenLabel = Annotated[Text, BeforeValidator(lambda x: str(x) if type(x) is int else x)]
Ids = Annotated[
    list[Annotated[StrictInt, Field(ge=0, lt=2**63)]], Field(min_length=1, max_length=limits.IDS)
]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Relabelling(_Request):
    """Samples, and the label that they get."""

    ids: Ids
    label: GivenLabel


class Renaming(_Request):
    """A class, and its new name. If another has that name, the two are merged."""

    old: GivenLabel
    new: GivenLabel


class Forgetting(_Request):
    """Samples to forget."""

    ids: Ids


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


class Doubted(BaseModel):
    """A sample whose neighbours suggest another label; `doubt` runs from 0 to 1."""

    id: int
    label: str | int
    suggestion: str | int
    doubt: float
