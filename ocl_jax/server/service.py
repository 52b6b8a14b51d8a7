"""A classifier for many clients: predictions in shared batches, and changes saved in groups."""

import asyncio
import contextlib
import io
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from absl import logging
from PIL import Image
from starlette.exceptions import HTTPException

from data_pipelines.base.errors import InputError, NotErasedError
from data_pipelines.io.images import FORMATS
from ocl_jax.classifier.auditing import Review
from ocl_jax.classifier.batches import Encoded, Prepared
from ocl_jax.classifier.classifier import Classifier, NotSavedError
from ocl_jax.classifier.predictions import Prediction
from ocl_jax.server import limits
from ocl_jax.server.batching import Batcher
from ocl_jax.server.metrics import Metrics

NEIGHBOURS = 5
_PATIENCE = 0.02  # seconds; see `Batcher`
_FOLLOW_SECONDS = 0.5


class Upload(NamedTuple):
    """An uploaded file. Its name serves in messages only."""

    name: str
    data: bytes


class Service:
    """Runs the threads that serve `classifier`, until `close`.

    Changes are made to a second object, and `classifier` follows their saves as a replica does. So
    no prediction waits for a save, or shows a change that is not saved yet.
    """

    def __init__(self, classifier: Classifier) -> None:
        if not classifier.takes_images:
            raise InputError("The server takes pictures, and this memory was made from features.")
        with classifier:  # which saves anything unsaved, for the second object to find
            for count in (1, 2):  # loads and compiles the backbone before the first client waits
                classifier.explain(np.zeros((count, 8, 8, 3), np.uint8))
        self.classifier = classifier
        self.metrics = Metrics(classifier)
        self.problem = ""  # why the directory's last save cannot be read, if so
        self._changed: Classifier | None = None  # the second object, once it is needed
        self._saving = threading.RLock()  # a save may be withdrawn until it has returned
        self._decoders = ThreadPoolExecutor(os.cpu_count())
        self._reviewer = ThreadPoolExecutor(1)
        self._review: tuple[int, Review] | None = None  # after the number of its save
        # The memory's part of a batch takes one core, so a second batch keeps the others busy.
        self._predictors = [Batcher(self._predict, _PATIENCE) for _ in range(2)]
        self._writer = Batcher(self._commit)
        self._closed = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def close(self) -> None:
        """Finish what was handed in, and stop."""
        self._closed.set()
        self._decoders.shutdown()
        self._reviewer.shutdown(cancel_futures=True)
        for predictor in self._predictors:
            predictor.close()
        self._writer.close()
        self._follower.join()

    async def predict(self, uploads: Sequence[Upload]) -> list[Prediction]:
        """Return a prediction for each of the `uploads`."""
        prepared = await self._decoded(self._prepare, uploads)
        return await min(self._predictors, key=lambda each: each.unanswered)(prepared)

    async def encode(self, uploads: Sequence[Upload]) -> Encoded:
        """Return the `uploads` as `Classifier.teach` takes them."""
        prepared = await self._decoded(self._prepare, uploads)
        return await asyncio.to_thread(self.classifier.encode, prepared)

    async def change(self, function: Callable[[Classifier], Any]) -> Any:
        """Return what `function` does, once the change that it makes to a classifier is saved."""
        return await self._writer(function)

    async def thumbnail(self, sample: int, side: int) -> bytes | None:
        """Return a JPEG of a living `sample`'s picture, if that can be found."""
        return await self._decoded(self.classifier.thumbnail, sample, side)

    async def review(self) -> Review:
        """Return the review of the last save. It is made once, however many ask."""
        return await asyncio.wrap_future(self._reviewer.submit(self._latest_review))

    def _latest_review(self) -> Review:
        checkpoint = self.classifier.checkpoint
        if self._review is None or self._review[0] != checkpoint:
            self._review = checkpoint, self.classifier.review(self._refuse_if_closed)
        return self._review[1]

    def _refuse_if_closed(self) -> None:
        if self._closed.is_set():
            raise HTTPException(503, "The server is stopping.")

    async def _decoded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` in a decoding thread. One a core bounds the RAM of full-size pixels."""
        return await asyncio.wrap_future(self._decoders.submit(function, *arguments))

    def _prepare(self, uploads: Sequence[Upload]) -> Prepared:
        for upload in uploads:
            _check_size(upload)
        return self.classifier.prepare(uploads)

    def _predict(self, jobs: list[Prepared]) -> list[list[Prediction]]:
        batch = Prepared.join(jobs)
        self.metrics.batches.observe(len(batch.hashes))
        found = iter(self.classifier.explain(batch, NEIGHBOURS))
        return [list(itertools.islice(found, len(job.hashes))) for job in jobs]

    def _commit(self, changes: list[Callable[[Classifier], Any]]) -> list[Any]:
        try:
            with self._saving, self.metrics.commits.time():
                if self._changed is None:
                    self._changed = self.classifier.opened_again()
                results = self._changed.apply_and_save(changes, on_commit=self._refresh)
                self._refresh()
        except InputError as error:  # another writer is at work
            raise HTTPException(409, str(error)) from error
        except (NotSavedError, OSError) as error:
            raise _not_saved(error.__cause__ or error) from error
        self.metrics.groups.observe(len(changes))
        return results

    def _follow(self) -> None:
        """Keep taking in what other writers save."""
        while not self._closed.wait(_FOLLOW_SECONDS):
            self._refresh()

    def _refresh(self) -> None:
        try:
            with self._saving:
                self.classifier.refresh()
            self.problem = ""
        except (InputError, OSError) as error:
            if str(error) != self.problem:
                logging.error("Serving the last state that could be read. %s", error)
            self.problem = str(error)


def _not_saved(error: BaseException) -> HTTPException:
    logging.error("A change could not be saved: %s", error)
    if isinstance(error, NotErasedError):
        return HTTPException(507, str(error))
    cause = getattr(error, "strerror", None) or error
    return HTTPException(507, f"The change was not saved ({cause}). Check the disk, and repeat it.")


def _check_size(upload: Upload) -> None:
    pixels = 0
    with contextlib.suppress(Exception):  # decoding says what is wrong with it
        width, height = Image.open(io.BytesIO(upload.data), formats=FORMATS).size
        pixels = width * height
    if pixels > limits.PIXELS:
        raise HTTPException(413, f"{upload.name} is past {limits.PIXELS:,} pixels. Reduce it.")
