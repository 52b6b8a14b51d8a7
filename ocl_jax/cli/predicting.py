"""The command `predict`: on image files, a dataset or videos."""

import argparse
import collections
import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.io import video
from ocl_jax.cli import arguments
from ocl_jax.storage.csv_files import printable

if TYPE_CHECKING:
    from ocl_jax.classifier.classifier import Classifier
    from ocl_jax.classifier.predictions import Prediction

_NEAREST = ("id", "label", "similarity", "path")
_COLUMNS = ("label", "confidence", *(f"nearest_{each}" for each in _NEAREST), "novelty", "is_new")
_FRAMES_AT_ONCE = 32
_CONFUSIONS_SHOWN = 10


def add_commands(commands: Any) -> None:
    """Add `predict` to the subparsers `commands`."""
    parser = commands.add_parser(
        "predict", help="Label images or videos with a classifier or a run."
    )
    parser.add_argument(
        "images", nargs="*", metavar="FILE", help="Image files, or video files; or give --data."
    )
    parser.add_argument(
        "--min_confidence", type=float, default=0.0, help="Give no label below this, from 0 to 1."
    )
    parser.add_argument(
        "--max_novelty",
        type=float,
        default=1.0,
        help="Give no label above this, from 0 to 1. 0.95 turns away whatever is new.",
    )
    parser.add_argument(
        "--every",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="Of a video, take one frame in this time. By default, take every frame.",
    )
    parser.add_argument(
        "--worth_labelling",
        type=int,
        metavar="N",
        help="Of --data, print only the N rows whose labels would teach the most, best first.",
    )
    arguments.add_flags(parser, ("workdir", "data", "cache_dir"))
    parser.add_argument("--method", help="For a run of a method of your own: its module:name.")
    arguments.add_data_flags(parser)
    parser.set_defaults(command=_predict)


def _predict(flags: argparse.Namespace) -> None:
    config = arguments.config_from(flags)
    videos = [path for path in flags.images or [config.data] if video.is_video(path)]
    _check_flags(flags, config, videos)
    is_dataset = bool(config.data) and not videos
    arguments.given(flags, config, ("data", "dataset", "cache_dir") if is_dataset else ("data",))
    from ocl_jax.classifier import creation
    from ocl_jax.classifier.classifier import Classifier
    from ocl_jax.workdir.workdir import Workdir

    setup = Workdir.open(config.workdir).stored_setup()
    if setup and creation.method_of(setup) not in creation.LEARNERS:
        _predict_by_run(config, flags, videos)
        return
    classifier = Classifier.load(config.workdir, read_only=True)
    if absent := classifier.absent_classes():
        logging.warning(
            "%d classes of the data are absent from the memory and cannot be predicted: %s. "
            "`ocl-jax learn`, or running with --remember=all, adds them.",
            len(absent),
            ", ".join(map(str, absent[:5])) + (", ..." if len(absent) > 5 else ""),
        )
    if (videos or flags.images) and not classifier.takes_images:
        raise InputError(f"The run in {config.workdir} was on features. Give them with --data.")
    if videos:
        rows = (row for path in videos for row in _frame_rows(classifier, path, flags))
        _write_table(("path", "frame", "seconds"), rows)
    elif config.data:
        _predict_data(classifier, config, flags)
    else:
        for path, prediction in zip(flags.images, classifier.explain(flags.images), strict=True):
            _print_prediction(path, prediction, flags)


def _check_flags(flags: argparse.Namespace, config: ConfigDict, videos: list[str]) -> None:
    if bool(flags.images) == bool(config.data):
        raise InputError("Give either image files or --data.")
    for name in ("min_confidence", "max_novelty"):
        if not 0 <= getattr(flags, name) <= 1:
            raise InputError(f"--{name} is {getattr(flags, name)}. It runs from 0 to 1.")
    if 0 < len(videos) < len(flags.images):
        raise InputError("Videos and images give different tables. Give one kind at a time.")
    if not 0 <= flags.every < math.inf or (flags.every and not videos):
        raise InputError("--every takes a number of seconds, and needs a video file.")
    count = flags.worth_labelling
    if count is not None and (count < 1 or videos or not config.data):
        raise InputError("--worth_labelling takes a number of rows from 1 up, and needs --data.")


def _predict_by_run(config: ConfigDict, flags: argparse.Namespace, videos: list[str]) -> None:
    """A method with no memory gives a score, but no confidence, novelty or neighbours."""
    from ocl_jax.trained import load_learner

    if videos or flags.worth_labelling or flags.min_confidence or flags.max_novelty < 1:
        raise InputError(
            "Videos, --min_confidence, --max_novelty and --worth_labelling need a classifier, or a "
            f"run of acm or hybrid. The run in {config.workdir} is neither."
        )
    trained = load_learner(config.workdir, flags.method)
    if flags.images and not trained.takes_images:
        raise InputError(f"The run in {config.workdir} was on features. Give them with --data.")
    if flags.images:
        for path, label, score in zip(flags.images, *trained.best(flags.images), strict=True):
            print(printable(f"{path}: {label} (score {score:.2f})"))
        return
    key = "path" if trained.takes_images else "row"
    _write_table([key], trained.predict_dataset(config), ("label", "score"))


def _predict_data(classifier: "Classifier", config: ConfigDict, flags: argparse.Namespace) -> None:
    from ocl_jax.classifier import datasets

    key = "path" if classifier.takes_images else "row"
    if flags.worth_labelling:
        picked = classifier.worth_labelling(config, flags.worth_labelling)
        _write_table([key], ([each.name, *_cells(each.prediction, flags)] for each in picked))
        return
    truth = datasets.true_labels(config)
    pairs = collections.Counter[tuple[str, str | None]]()
    taught = []

    def rows() -> Iterator[list[object]]:
        for name, prediction, _ in classifier.predict_dataset(config):
            if prediction and prediction.taught:
                taught.append(name)
            elif prediction and name in truth:
                label = _label(prediction, flags)
                pairs[truth[name], None if label is None else str(label)] += 1
            yield [name, *_cells(prediction, flags)]

    _write_table([key], rows())
    # Subfolders are not always classes: they may be days, or cameras.
    if set(truth.values()).isdisjoint(map(str, classifier.classes())):
        return
    if pairs:
        _report_accuracy(pairs)
    if taught:
        print(
            f"{len(taught):,} rows have been taught, so no accuracy counts them.", file=sys.stderr
        )


def _report_accuracy(pairs: collections.Counter[tuple[str, str | None]]) -> None:
    """`pairs` counts each true label with its prediction."""
    total = pairs.total()
    right = sum(count for (true, given), count in pairs.items() if true == given)
    refused = sum(count for (_, given), count in pairs.items() if given is None)
    lines = [f"Accuracy: {right / total:.1%}, {right:,} of {total:,}."]
    if 0 < refused < total:
        lines += [
            f"{refused:,} got no label. Of the rest, {right / (total - refused):.1%} are right."
        ]
    confusions = [
        f"{count:7,}  {true} as {given}"
        for (true, given), count in pairs.most_common()
        if given not in (true, None)
    ]
    if confusions:
        lines += ["The commonest confusions:", *confusions[:_CONFUSIONS_SHOWN]]
    print(*map(printable, lines), sep="\n", file=sys.stderr)


def _frame_rows(
    classifier: "Classifier", path: str, flags: argparse.Namespace
) -> Iterator[list[object]]:
    frames = video.frames(path, flags.every)
    while batch := list(itertools.islice(frames, _FRAMES_AT_ONCE)):
        predictions = classifier.explain([frame.pixels for frame in batch])
        for frame, prediction in zip(batch, predictions, strict=True):
            yield [path, frame.number, round(frame.seconds, 3), *_cells(prediction, flags)]


def _write_table(
    keys: Iterable[str], rows: Iterator[Sequence[object]], columns: Iterable[str] = _COLUMNS
) -> None:
    from ocl_jax.storage.csv_files import write_csv

    first = next(rows)  # an error comes before the header
    write_csv(sys.stdout, itertools.chain([[*keys, *columns], first], rows))


def _cells(prediction: "Prediction | None", flags: argparse.Namespace) -> list[object]:
    if not prediction:
        return [None] * len(_COLUMNS)
    nearest: list[object] = [None] * len(_NEAREST)
    for near in prediction.neighbours[:1]:
        nearest = [near.id, near.label, round(near.similarity, 4), near.path]
    confidence, novelty = round(prediction.confidence, 4), round(prediction.novelty, 4)
    return [
        _label(prediction, flags),
        confidence,
        *nearest,
        novelty,
        str(prediction.is_new).lower(),
    ]


def _print_prediction(path: str, prediction: "Prediction", flags: argparse.Namespace) -> None:
    label = _label(prediction, flags)
    answer = f"{'none' if label is None else label} (confidence {prediction.confidence:.2f})"
    is_new = prediction.is_new and prediction.neighbours
    lines = [f"{path}: something new; the closest is {answer}" if is_new else f"{path}: {answer}"]
    for near in prediction.neighbours:
        lines += [f"  {near.similarity:5.2f}  {near.label}  id {near.id}  {near.path}".rstrip()]
    print(*map(printable, lines), f"  novelty {prediction.novelty:.2f}", sep="\n")


def _label(prediction: "Prediction", flags: argparse.Namespace) -> object:
    is_sure = prediction.confidence >= flags.min_confidence
    return prediction.label if is_sure and prediction.novelty <= flags.max_novelty else None
