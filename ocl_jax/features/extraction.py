"""Images through the backbone into the cache, decoding later ones while a batch is embedded."""

import contextlib
import threading
import time
from collections.abc import Callable, Container, Iterator

import numpy as np
from tqdm import tqdm

from data_pipelines.base.errors import BrokenImageError, InputError
from data_pipelines.base.prefetch import prefetched
from data_pipelines.io.images import is_plain_file
from data_pipelines.stream import Features, Images
from ocl_jax.distributed import hosts, interrupts
from ocl_jax.features.decoding import PIECE, Decoder
from ocl_jax.features.feature_cache import FeatureCache, key_of
from ocl_jax.memory.hashes import hash_bytes
from ocl_jax.models.backbone import Backbone

IDENTITY = np.dtype([("stamp", "<u8"), ("hash", "<u8")])  # both 0 for a broken image
_SHARD_ROWS, _SHARD_SECONDS = 8192, 20


def stamp_of(images: Images, row: int) -> int:
    """Return a hash of the place, size and time of the row's file, or 0 if it is missing."""
    try:
        return hash_bytes(images.stamp(row).encode(errors="surrogateescape"))
    except BrokenImageError:
        return 0


def hash_of(images: Images, row: int) -> int:
    """Return a hash of the bytes of the row's file, or 0 if it cannot be read."""
    try:
        return hash_bytes(images.read(row))
    except BrokenImageError:
        return 0


def why_broken(images: Images, row: int) -> str:
    """Return why the row's image cannot be opened, or "" if it can."""
    try:
        images.open(row, 64)
    except BrokenImageError as error:
        return str(error)
    return ""


class Extractor:
    """Puts `images` through a `backbone` into the feature cache.

    No image is embedded twice: not under another name, in another run, or after a stop. Those
    whose hashes are `unwanted` are identified, but neither embedded nor cached.
    """

    def __init__(
        self, images: Images, backbone: Backbone, cache_dir: str, unwanted: Container[int] = ()
    ) -> None:
        self._unwanted = unwanted
        self.images, self.backbone = images, backbone
        key = key_of(backbone.fingerprint, images.rendering)
        self.cache = FeatureCache(cache_dir, key, backbone.width)
        self._first_cache = None  # whose features hold for plain pictures under any rendering
        if key != backbone.fingerprint:
            self._first_cache = FeatureCache(cache_dir, backbone.fingerprint, backbone.width)
        self.seconds = 0.0
        self._decoder = Decoder(images, backbone.preprocessing)
        self._cache_lock = threading.Lock()  # the reading threads look while this one adds
        self._turn = threading.Lock()
        self._all_were_known = True

    def embed(self, rows: np.ndarray, most_broken: float = np.inf) -> np.ndarray:
        """Cache the features of these rows and return their identities. A signal stops it.

        Gives up, returning fewer, once more than `most_broken` are broken. Every host must call
        this, and each takes a shard in turn.
        """
        with interrupts.deferred():
            if hosts.count() == 1:
                return self.embed_here(rows, most_broken, interrupts.is_requested)
            done, turn = [np.empty(0, IDENTITY)], _SHARD_ROWS * hosts.count()
            for start in range(0, len(rows), turn):
                done += self._embed_shares(
                    np.array_split(rows[start : start + turn], hosts.count())
                )
            self.cache.refresh()
            return np.concatenate(done)

    def _embed_shares(self, shares: list[np.ndarray]) -> list[np.ndarray]:
        mine = interrupts.watched(
            lambda: self.embed_here(shares[hosts.index()], np.inf, interrupts.is_requested),
            stops_itself=True,
        )
        interrupts.stop_if_requested()
        everyones = hosts.gather(np.resize(mine, len(shares[0])))
        return [found[: len(share)] for found, share in zip(everyones, shares, strict=True)]

    def embed_here(
        self,
        rows: np.ndarray,
        most_broken: float = np.inf,
        must_stop: Callable[[], bool] = lambda: False,
    ) -> np.ndarray:
        """Do `embed` on this host alone. It also returns fewer once it `must_stop`."""
        batch, threads = max(self.backbone.batch_size, 64), self._decoder.threads
        pieces = (rows[start : start + PIECE] for start in range(0, len(rows), PIECE))
        done, broken = [np.empty(0, IDENTITY)], 0
        stamps: dict[int, int] = {}  # by hash, of the images on their way into the cache
        pixels: list[np.ndarray] = []  # of the last of those
        features: list[np.ndarray] = []  # of the others
        inherited: dict[int, int] = {}  # as `stamps`, of those that the first cache has
        began = flushed = time.perf_counter()

        def embed_first(count: int) -> None:
            if count:
                features.append(self._features(pixels[:count]))
                del pixels[:count]

        def flush() -> None:
            if features:
                new = np.concatenate(features)
                hashes = list(stamps)[: len(new)]
                keys = np.array([hashes, [stamps.pop(each) for each in hashes]], np.uint64)
                with self._cache_lock:
                    self.cache.add(keys[0], keys[1], new)
                features.clear()
            self._inherit(inherited)
            inherited.clear()

        reading = prefetched(self._read, pieces, threads, ahead=threads + batch // PIECE)
        with (
            contextlib.closing(reading),
            tqdm(desc="features", total=len(rows), unit=" images", delay=1, leave=False) as bar,
        ):
            for identities, pictures in reading:
                for place, picture in pictures.items():
                    stamp, content = identities[place].tolist()
                    if content in stamps or self._has(content):
                        continue  # a copy of it has been taken since it was read
                    if picture is None:
                        inherited[content] = stamp
                    else:
                        stamps[content] = stamp
                        pixels.append(picture)
                embed_first(len(pixels) // batch * batch)
                done.append(identities)
                broken += int((identities["hash"] == 0).sum())
                bar.update(len(identities))
                if must_stop() or broken > most_broken:
                    break
                is_full = max(len(stamps), len(inherited)) >= _SHARD_ROWS
                if is_full or time.perf_counter() - flushed > _SHARD_SECONDS:
                    flush()
                    flushed = time.perf_counter()
            embed_first(len(pixels))
            flush()
        self.seconds += time.perf_counter() - began
        return np.concatenate(done)

    def _features(self, pixels: list[np.ndarray]) -> np.ndarray:
        # A lone image would take the backbone's path for live use, which may round differently.
        features = self.backbone(np.stack(pixels * 2 if len(pixels) == 1 else pixels))
        if not np.isfinite(features).all():
            raise InputError("The backbone gives NaN or infinite features. Check its weights.")
        return features[: len(pixels)]

    def _has(self, content: int) -> bool:
        with self._cache_lock:
            return bool(self.cache.has(np.array([content], np.uint64))[0])

    def _can_inherit(self, content: int, data: bytes) -> bool:
        if not self._first_cache:
            return False
        with self._cache_lock:
            is_there = self._first_cache.has(np.array([content], np.uint64))[0]
        return bool(is_there) and is_plain_file(data)

    def _inherit(self, stamps: dict[int, int]) -> None:
        """Copy the first cache's features. What proves damaged is embedded when it is wanted."""
        if not stamps or not self._first_cache:
            return
        hashes, their_stamps = np.array([list(stamps), list(stamps.values())], np.uint64)
        with self._cache_lock:
            if (found := self._first_cache.read(hashes)) is not None:
                self.cache.add(hashes, their_stamps, found)

    def _read(self, rows: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray | None]]:
        """Return the identities of the rows and, by place, the pixels of those not cached.

        None stands for pixels whose features the first cache has.
        A file is read once, for its hash and its pixels, and not at all if its stamp is known.
        """
        identities = np.zeros(len(rows), IDENTITY)
        stamps, hashes = identities["stamp"], identities["hash"]
        # Where stamps are all the work, threads that do not take turns only fight over the GIL.
        with self._turn if self._all_were_known else contextlib.nullcontext():
            stamps[:] = [stamp_of(self.images, row) for row in rows.tolist()]
            with self._cache_lock:
                hashes[:] = self.cache.hashes_for(stamps)
        self._all_were_known = bool(hashes.all())
        new: list[int] = []
        pixels: dict[int, np.ndarray | None] = {}

        def new_files() -> Iterator[tuple[int, bytes]]:
            for place in np.flatnonzero((hashes == 0) & (stamps != 0)).tolist():
                try:
                    data = self.images.read(int(rows[place]))
                except BrokenImageError:
                    continue
                hashes[place] = content = hash_bytes(data)
                if content in self._unwanted or self._has(content):
                    continue
                if self._can_inherit(content, data):
                    pixels[place] = None
                else:
                    new.append(place)
                    yield int(rows[place]), data

        for number, picture in enumerate(self._decoder.decode(new_files())):
            if isinstance(picture, BrokenImageError):
                hashes[new[number]] = 0
            else:
                pixels[new[number]] = picture
        identities[hashes == 0] = 0
        return identities, pixels


class CachedFeatures(Features):
    """The features of identified images. What the cache has lost is embedded again."""

    def __init__(self, extractor: Extractor, hashes: np.ndarray) -> None:
        """`hashes` has an entry for every row of the images."""
        self.width, self.hashes, self.extractor = extractor.backbone.width, hashes, extractor
        self._lock = threading.Lock()

    def read(self, rows: np.ndarray) -> np.ndarray:
        wanted, cache = self.hashes[rows], self.extractor.cache
        with self._lock:
            while (features := cache.read(wanted)) is None:
                lost = np.flatnonzero(~cache.has(wanted))
                changed = self.extractor.embed_here(rows[lost])["hash"] != wanted[lost]
                if changed.any():
                    name = self.extractor.images.names(rows[lost[changed]])[0]
                    raise InputError(f"The image {name} has changed during the run. Put it back.")
        return features
