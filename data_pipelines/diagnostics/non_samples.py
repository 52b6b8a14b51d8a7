"""Pictures in class folders that are no samples: unlabelled ones, masks, and copies of a tree."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Iterator

from data_pipelines.base.errors import InputError
from data_pipelines.options import DataOptions
from data_pipelines.trees import Tree

UNLABELLED = re.compile(
    r"(?i)[\W_]*(un|no|not|non|to)[\W_]?(label+(s|ed)?|annotated|sort(ed)?)"
    r"([\W_]?(images|photos|data))?[\W_]*"
)
PICTURES = re.compile(r"(?i)(jpe?g|png)?[\W_]?(images?|imgs?)")  # what exports call their folder
MASK = r"(?i:masks?|gt|ground[-_ ]?truths?|segs?|segmentations?|annotations?|labels?)"
_MASK_FILE = re.compile(rf"[-_. ]{MASK}([-_ ]?\d+)?\.\w+$")
_MASK_FOLDER = re.compile(rf"(?:(.+)[-_ ])?{MASK}")

_Listing = dict[str, list[str]]  # the names of the pictures directly in each folder


def find(tree: Tree, paths: list[str], options: DataOptions) -> dict[str, list[str]]:
    """Return those of the `paths` in `tree` that are no samples, under the reason."""
    listing: _Listing = collections.defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        listing[folder].append(name)
    kinds = (
        ("unlabelled", "have no label", _unlabelled(listing)),
        ("masks", "are masks", _masks(listing)),
        ("copies", "are copies of those a level above", _copies(tree, listing)),
    )
    return {
        f"{reason} (--keep={kind} takes them)": list(found)
        for kind, reason, found in kinds
        if not options.keeps(kind)
    }


def _unlabelled(listing: _Listing) -> Iterator[str]:
    for folder, names in listing.items():
        if any(map(UNLABELLED.fullmatch, folder.split("/"))):
            yield from (f"{folder}/{name}" for name in names)


def _masks(listing: _Listing) -> Iterator[str]:
    """A mask lies beside its picture, or its folder does: `mask` alone may be a class."""
    of_pictures = {
        posixpath.dirname(folder)
        for folder in listing
        if PICTURES.fullmatch(posixpath.basename(folder))
    }
    for folder, names in listing.items():
        above, own = posixpath.split(folder)
        is_of_masks = bool(re.search(r"(?i)(^|/)ground[-_ ]?truth(/|$)", folder))
        if match := _MASK_FOLDER.fullmatch(own):
            is_inside_a_class = above and (above in listing or f"{above}/{match[1]}" in listing)
            is_of_masks |= bool(above in of_pictures or is_inside_a_class)
        if not is_of_masks:
            marked = [match for match in map(_MASK_FILE.search, names) if match]
            stems = {name.rpartition(".")[0] for name in names} if marked else set()
            names = [each.string for each in marked if each.string[: each.start()] in stems]
        yield from (posixpath.join(folder, name) for name in names)


def _copies(tree: Tree, listing: _Listing) -> Iterator[str]:
    """An archive that is unpacked inside itself repeats each path, with one folder more."""
    for folder, names in listing.items():
        parts = folder.split("/")
        for level in range(len(parts)):
            original = "/".join(parts[:level] + parts[level + 1 :])
            if not original or original not in listing:
                continue
            twins = sorted(set(names) & set(listing[original]))
            probes = twins[:: len(twins) // 4 + 1]
            if twins and all(_are_equal(tree, f"{folder}/{n}", f"{original}/{n}") for n in probes):
                yield from (f"{folder}/{name}" for name in twins)
                break


def _are_equal(tree: Tree, one: str, other: str) -> bool:
    with contextlib.suppress(InputError):
        images = tree.images([one, other])
        return images.read(0) == images.read(1)
    return False
