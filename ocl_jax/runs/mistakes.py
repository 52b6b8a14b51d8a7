"""A few of a memory's mistakes, as thumbnails beside the stored photos that caused them."""

import base64
import io
from typing import Any

import numpy as np
from PIL import ImageOps

from data_pipelines.base.errors import BrokenImageError
from data_pipelines.stream import Images
from ocl_jax.learners.base import NONE, Learner
from ocl_jax.learners.knn.base import MemoryLearner
from ocl_jax.runs.run_streams import RunStreams

_SHOWN, _NEIGHBOURS, _SIDE = 6, 3, 96


def collect(learner: Learner, streams: RunStreams, records: np.ndarray) -> list[dict[str, Any]]:
    """Describe some of the wrong `records` of `streams`, if `learner` has a memory of images."""
    train, labelled, arrivals = streams.train, streams.labelled, streams.labelled.arrivals
    images, classes = train.dataset.inputs, train.dataset.classes
    if not isinstance(learner, MemoryLearner) or not isinstance(images, Images):
        return []

    def describe(sample: int, labels: np.ndarray) -> dict[str, Any]:
        position = int(arrivals.sources(sample))
        return {
            "position": position,
            "label": classes[labels[position]],
            "path": train.names(np.array([position]))[0],
            "thumbnail": _thumbnail(images, int(train.rows[position])),
        }

    with learner.store.reading() as snapshot:
        memory = snapshot.memory
    stored = arrivals.sources(np.arange(len(memory.log) if len(records) else 0))
    predictions = records["prediction"][stored]
    wrong = np.flatnonzero((predictions != records["label"][stored]) & (predictions != NONE))
    # Late ones, because an early mistake only shows that the memory was nearly empty.
    late, found = wrong[len(wrong) // 2 :], []
    for sample in late[:: max(len(late) // _SHOWN, 1)][:_SHOWN]:
        query = memory.log.vectors[[sample]].astype(np.float32)
        visible = labelled.learned_by(stored[[sample]])
        (ids,), (similarities,) = memory.search(query, _NEIGHBOURS, visible)
        nearest = [
            describe(neighbour, arrivals.given) | {"similarity": float(similarity)}
            for neighbour, similarity in zip(ids, similarities, strict=True)
            if neighbour >= 0
        ]
        mistake = {"prediction": classes[predictions[sample]], "neighbours": nearest}
        found.append(describe(sample, train.labels) | mistake)
    return found


def _thumbnail(images: Images, row: int) -> str:
    """Return a JPEG in base64, or "" if the image has gone."""
    buffer = io.BytesIO()
    try:
        square = ImageOps.fit(images.open(row, _SIDE), (_SIDE, _SIDE))
        square.save(buffer, "JPEG", quality=80, comment=b"")  # else it copies the photo's
    except BrokenImageError:
        return ""
    return base64.b64encode(buffer.getvalue()).decode()
