"""Objects in S3 or Google Cloud Storage, through fsspec. Credentials are its clients' own."""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from data_pipelines.base.errors import InputError
from data_pipelines.base.prefetch import prefetched
from data_pipelines.io import urls

THREADS = 8  # transfers at once


class StoreError(InputError):
    """An object store that cannot be reached, or that refuses."""

    def __init__(self, url: str, cause: object) -> None:
        super().__init__(
            f"{url}: the object store failed: {str(cause).rstrip('.')}. What was last committed "
            "there is safe. Check the bucket, the credentials and the network, and try again."
        )


class ObjectInfo(NamedTuple):
    """An object, or a folder of them."""

    size: int
    version: str  # changes when the content does; empty for a folder

    @classmethod
    def of(cls, info: dict[str, Any]) -> "ObjectInfo":
        """Return the entry that fsspec's `info` describes."""
        return cls(info["size"], info.get("ETag") or info.get("etag") or "")


def describe(url: str) -> ObjectInfo:
    """Return what is at `url`, or raise FileNotFoundError."""
    with _store(url, may_be_absent=True) as store:
        return ObjectInfo.of(store.info(url))


def listing(url: str) -> dict[str, ObjectInfo]:
    """Return, by name, what lies directly in the folder `url`."""
    with contextlib.suppress(FileNotFoundError), _store(url, may_be_absent=True) as store:
        found = store.ls(url, detail=True)
        entries = {info["name"].rpartition("/")[2]: ObjectInfo.of(info) for info in found}
        entries.pop("", None)  # a console makes a folder as an empty object with its name
        return entries
    return {}


def read(url: str, stop: int | None = None) -> bytes:
    """Return the object at `url`, up to the byte `stop`; or raise FileNotFoundError."""
    with _store(url, may_be_absent=True) as store:
        try:
            return store.cat_file(url, end=stop)
        except Exception as error:  # a store refuses every range of an empty object
            if isinstance(error, FileNotFoundError) or not stop or store.size(url):
                raise
            return b""


def write(url: str, data: bytes, exclusive: bool = False) -> None:
    """Put `data` at `url`. If `exclusive`, the store refuses to replace an object."""
    with _store(url) as store:
        store.pipe_file(url, data, mode="create" if exclusive else "overwrite")


def download(url: str, path: Path) -> None:
    """Copy the object at `url` to the file `path`, or raise FileNotFoundError."""
    with path.open("wb") as file:
        for start in range(0, describe(url).size, step := 64 << 20):
            with _store(url, may_be_absent=True) as store:
                data = store.cat_file(url, start=start, end=start + step)
            file.write(data)  # outside the block above, so that a full disk is called one


def upload(path: Path, url: str) -> None:
    """Copy the file at `path` to `url`."""
    with _store(url) as store:
        store.put_file(str(path), url)


def delete(folder: str, names: Collection[str]) -> None:
    """Delete those of the objects with these `names`, below the URL `folder`, that exist."""

    def delete_one(name: str) -> None:
        url = f"{folder}/{name}"
        with contextlib.suppress(FileNotFoundError), _store(url, may_be_absent=True) as store:
            store.rm_file(url)

    # One request each, because s3fs drops the refusals within a bulk delete.
    for _ in prefetched(delete_one, names, THREADS):
        pass


@contextlib.contextmanager
def _store(url: str, may_be_absent: bool = False) -> Iterator[Any]:
    import fsspec

    scheme = url.partition(":")[0]
    try:
        yield fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError:
        extra = urls.EXTRAS[scheme]
        raise InputError(
            f"{url} needs a client: pip install {extra}fs, which is the extra `{extra}`."
        ) from None
    except Exception as error:  # each client has kinds of its own
        if may_be_absent and isinstance(error, FileNotFoundError):
            raise
        raise StoreError(url, getattr(error, "strerror", None) or error) from error
