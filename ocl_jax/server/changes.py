"""What each request does to a classifier, once that is found as the request expects it.

The check and the change are one transaction. A photo that already is as the request would leave it
passes, so that a request whose answer was lost can be repeated.
"""

from collections.abc import Sequence
from typing import TypeVar

from data_pipelines.base.errors import InputError
from ocl_jax.classifier.batches import Encoded
from ocl_jax.classifier.classifier import Classifier, Label
from ocl_jax.classifier.teaching import Taught
from ocl_jax.server import schemas

Value = TypeVar("Value")


class OutdatedError(InputError):
    """The classifier is no longer as the request expects it."""

    def __init__(self, difference: str) -> None:
        super().__init__(f"{difference}, so nothing was changed. Look again, and then repeat it.")


def for_each(values: Sequence[Value], count: int, name: str) -> list[Value]:
    """Return `count` values, given one for all or one each."""
    if len(values) not in (1, count):
        raise InputError(f"{count} photos came with {len(values)} {name}. Give 1, or one each.")
    return list(values) * (count // len(values))


def learn(
    encoded: Encoded, texts: list[str], expected: list[str], classifier: Classifier
) -> Taught:
    labels = [classifier.parse_label(text) for text in texts]
    _expect_labels(classifier.labels_of(encoded), expected, labels)
    return classifier.teach(encoded, labels)


def relabel(body: schemas.Relabelling, classifier: Classifier) -> None:
    label = classifier.parse_label(body.label)
    _expect_labels(classifier.labels_of(body.ids), body.expected, [label] * len(body.ids))
    classifier.relabel(body.ids, label)


def confirm(body: schemas.Confirming, classifier: Classifier) -> None:
    _expect_labels(classifier.labels_of(body.ids), body.expected, [None] * len(body.ids))
    classifier.confirm(body.ids, body.is_right)


def rename(body: schemas.Renaming, classifier: Classifier) -> None:
    old = classifier.parse_label(body.old, must_exist=body.expected_counts is None)
    new = classifier.parse_label(body.new)
    if body.expected_counts:
        _expect_count(classifier, old, body.expected_counts[0])
        _expect_count(classifier, new, body.expected_counts[1])
    classifier.rename(old, new)


def forget(body: schemas.Forgetting, classifier: Classifier) -> None:
    if body.ids and body.label is None and body.expected_count is None:
        _expect_labels(classifier.labels_of(body.ids), body.expected, [None] * len(body.ids))
        classifier.forget(body.ids)
    elif body.label is not None and not body.ids and body.expected is None:
        label = classifier.parse_label(body.label, must_exist=True)
        ids = [sample.id for sample in classifier.samples(label)]
        if body.expected_count is not None:
            _expect_count(classifier, label, body.expected_count)
        classifier.forget(ids)
    else:
        raise InputError("Give `ids`, with any `expected`; or `label`, with any `expected_count`.")


def _expect_labels(
    present: list[Label | None], expected: list[str] | None, after: Sequence[Label | None]
) -> None:
    """None, and an `expected` "", stand for a photo that is not in the memory."""
    if not expected:
        return
    texts = for_each(expected, len(present), "expected labels")
    for label, text, goal in zip(present, texts, after, strict=True):
        if label != goal and text != ("" if label is None else str(label)):
            now = "has been forgotten" if label is None else f"is now taught as {label!r}"
            raise OutdatedError(f"A photo {now}")


def _expect_count(classifier: Classifier, label: Label, expected: int) -> None:
    if (count := classifier.classes().get(label, 0)) != expected:
        raise OutdatedError(f"The class {label!r} now has {count:,} photos, not {expected:,}")
