"""The commands that start, change, show, move, adapt, serve and check a classifier."""

import argparse
import csv
import itertools
import os
import secrets
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import logging
from ml_collections import ConfigDict

from data_pipelines.base.errors import InputError
from data_pipelines.io import urls
from ocl_jax.cli import arguments

if TYPE_CHECKING:
    from ocl_jax.classifier.classifier import Classifier

# The config keys that are fixed when a classifier is made.
_SETTINGS = (
    *("method", "backbone", "resolution", "preprocessing", "precision"),
    *("k", "memory", "scale", "exact_match", "seed", "index", "metric", "capacity", "eviction"),
)
_KEEP_PICTURES = "Store each taught picture, so that it can be shown and migrated."
_OVERWRITE = "Let the source win over corrections, renamings and forgetting."
_WHAT_STAYS = (
    "What stays: a one-way hash of each, so that `learn` and `migrate` do not bring them back; the "
    "names of the classes; averages, such as the scaler's; a trace in any adapter that was trained "
    "on them; copies of the memory; and the label, time and "
    "predictions that a run recorded at each position."
)


def add_commands(commands: Any) -> None:
    """Add these commands to the subparsers `commands`."""

    def add(name: str, command: Any, help: str, *keys: str) -> argparse.ArgumentParser:
        parser = commands.add_parser(name, help=help)
        arguments.add_flags(parser, ("workdir", *keys))
        parser.set_defaults(command=command)
        return parser

    summary = "Teach a classifier; in a new directory, start one."
    parser = add("learn", _learn, summary, "data", "cache_dir", "max_broken")
    parser.add_argument("--overwrite", action="store_true", help=_OVERWRITE)
    arguments.add_shorthand(
        parser, "remember", "remember", "all also learns the test and validation rows, unscored."
    )
    _add_settings(parser).add_argument("--keep_pictures", action="store_true", help=_KEEP_PICTURES)
    arguments.add_data_flags(parser)

    parser = add("list", _list, "Print a classifier's classes, or its samples, as CSV.")
    parser.add_argument("--samples", action="store_true", help="Print every sample.")
    parser.add_argument("--label", help="Print the samples of this class.")

    parser = add("relabel", _relabel, "Relabel samples, or rename or merge classes.")
    _add_selection(parser, "A class to rename, or to merge into another.")
    parser.add_argument("--to", required=True, metavar="LABEL", help="The label that they get.")

    parser = add("forget", _forget, "Erase samples or a class from a classifier.", "cache_dir")
    _add_selection(parser, "A class to remove whole.")
    parser.add_argument(
        "--compact", action="store_true", help="Also win back the space that they took."
    )
    parser.add_argument(
        "--drop_cached", action="store_true", help="Also clear evicted samples from the cache."
    )

    parser = add("audit", _audit, "Print the labels that are probably wrong, as CSV.")
    parser.add_argument("--min_doubt", type=float, help="From 0 to 1. Default: 0.9.")

    parser = add("migrate", _migrate, "Teach a classifier afresh, with another backbone.")
    parser.add_argument("--overwrite", action="store_true", help=_OVERWRITE)
    _add_settings(parser).add_argument("--keep_pictures", action="store_true", help=_KEEP_PICTURES)
    _add_destination(parser)

    _add_destination(
        add("adapt", _adapt, "Make a classifier whose backbone is adapted to the photos.")
    )

    parser = add("serve", _serve, "Serve a classifier over HTTP, with a page to teach it from.")
    parser.add_argument("--port", type=int, default=8000, help="Default: 8000; 0 is any free one.")
    parser.add_argument("--host", default="127.0.0.1", help="Default: 127.0.0.1.")
    parser.add_argument(
        "--no_token", action="store_true", help="Let every user of this machine in. Loopback only."
    )
    parser.add_argument(
        "--read_only", action="store_true", help="Refuse changes, and follow a writer's saves."
    )
    _add_settings(parser).add_argument(
        "--keep_pictures",
        action=argparse.BooleanOptionalAction,
        help=f"{_KEEP_PICTURES} A new classifier does by default.",
    )

    parser = add("check", _check, "Verify all that a run or a memory has stored.")
    parser.add_argument("--salvage", metavar="DIR", help="Copy every sound sample to a new memory.")


def _add_settings(parser: argparse.ArgumentParser) -> Any:
    group: Any = parser.add_argument_group("a new classifier")
    backbones = "dinov2_small, the default; another short name, a hub name, or a file of weights."
    arguments.add_shorthand(group, "backbone", "backbone", backbones)
    arguments.add_flags(group, ("resolution", "precision", "capacity"))
    arguments.add_shorthand(group, "method", "method", "hybrid, the default, or acm.")
    return group


def _add_destination(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--to", required=True, metavar="DIR", help="The new classifier's folder.")
    arguments.add_shorthand(parser, "data", "data", "Where the photos are now, if they have moved.")
    parser.add_argument(
        "--skip_missing", action="store_true", help="Leave out samples whose pictures are gone."
    )
    arguments.add_data_flags(parser)


def _config(flags: argparse.Namespace, *uses: str) -> tuple[ConfigDict, dict[str, Any]]:
    """Return the config, and the chosen `_SETTINGS`. Refuse a key that is not among `uses`."""
    config = arguments.config_from(flags)
    given = arguments.given(flags, config, uses)
    chosen = (key for key in given if key.partition(".")[0] in _SETTINGS or key == "dataset.levels")
    return config, {key: given[key] for key in chosen}


def _add_selection(parser: argparse.ArgumentParser, label_help: str) -> None:
    several: Any = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("--ids", **several, help="Sample ids, with commas.")
    parser.add_argument("--paths", **several, help="Paths as `list` shows them, or the files.")
    parser.add_argument("--label", **several, help=label_help)


def _selected(classifier: "Classifier", flags: argparse.Namespace) -> list[int]:
    """Return the samples that --ids and --paths name. A path stands for its living samples."""

    texts = [each.strip() for text in flags.ids for each in text.split(",")]
    if wrong := [each for each in texts if not each.isdecimal() or len(each) > 18]:
        raise InputError(f"--ids takes sample ids with commas, and {wrong[0]!r} is not one.")
    listed = ([text] if os.path.exists(text) else next(csv.reader([text])) for text in flags.paths)
    ids = [int(each) for each in texts]
    if paths := list(itertools.chain(*listed)):
        ids += classifier.ids_of_paths(paths)
    return ids


def _open(config: ConfigDict, read_only: bool = False) -> "Classifier":
    from ocl_jax.classifier.classifier import Classifier

    return Classifier.load(config.workdir, read_only)


def _print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    from ocl_jax.storage.csv_files import write_csv

    write_csv(sys.stdout, itertools.chain([header], rows))


def _holdings(classifier: "Classifier") -> str:

    text = f"The memory holds {len(classifier):,}."
    score = classifier.score
    if score.scored:
        text += f"\nRunning accuracy: {score.accuracy:.1%} of {score.scored:,}"
        if score.scored > len(score.recent):
            text += f", and {score.recent_accuracy:.0%} of the last {len(score.recent)}"
        text += ", each predicted before it was learned."
    return text


def _learn(flags: argparse.Namespace) -> None:
    from ocl_jax.classifier import datasets
    from ocl_jax.classifier.classifier import Classifier

    also = ("data", "dataset", "cache_dir", "max_broken", "remember", "checkpoint")
    config, chosen = _config(flags, *_SETTINGS, *also)
    # A new classifier stores these. Another takes them for this command.
    chosen |= {"cache_dir": config.cache_dir, "dataset.keep": config.dataset.keep}
    dataset = datasets.load_to_learn(config)
    classifier = Classifier.open_or_create(config.workdir, chosen, flags.keep_pictures, dataset)
    if flags.keep_pictures:
        classifier.keep_pictures()
    counts = classifier.learn_dataset(dataset, config, flags.overwrite)
    print(
        f"Learned {counts['new']:,} new samples and corrected {counts['corrected']:,}; skipped "
        f"{counts['known']:,} known and {counts['broken']:,} broken. {_holdings(classifier)}"
    )
    _print_standing(counts["standing"])
    if counts["unclear"]:
        print(f"{counts['unclear']:,} photos with two labels were not learned. Give each one.")
    if counts["held_out"]:
        print(
            f"{counts['held_out']:,} test and validation rows were not learned; --remember=all "
            "takes them in."
        )
    if counts["scored"]:
        right, scored = counts["right"], counts["scored"]
        print(f"Accuracy on those never taught: {right / scored:.1%}, {right:,} of {scored:,}.")


def _print_standing(count: int) -> None:
    if count:
        print(
            f"Left {count:,} earlier decisions standing: samples that were relabelled, renamed, "
            "forgotten or evicted here. --overwrite makes the source win."
        )


def _list(flags: argparse.Namespace) -> None:

    classifier = _open(_config(flags)[0], read_only=True)
    if flags.samples or flags.label is not None:
        label = (
            None if flags.label is None else classifier.parse_label(flags.label, must_exist=True)
        )
        rows = ((each.id, each.label, each.path) for each in classifier.samples(label))
        _print_table(("id", "label", "path"), rows)
    else:
        _print_table(("label", "samples"), classifier.classes().items())
    logging.info("%s", _holdings(classifier))


def _relabel(flags: argparse.Namespace) -> None:
    if not (flags.ids or flags.paths or flags.label):
        raise InputError("Say what to relabel, with --ids, --paths or --label.")

    classifier = _open(_config(flags)[0])
    new = classifier.parse_label(flags.to)
    ids = _selected(classifier, flags)
    classes = [classifier.parse_label(text, must_exist=True) for text in flags.label]
    before = classifier.classes().get(new, 0)
    with classifier, classifier.transaction():
        for old in dict.fromkeys(classes):
            classifier.rename(old, new)
        classifier.relabel(ids, new)
    after = classifier.classes().get(new, 0)
    print(f"Relabelled {after - before:,} samples. The class {new!r} holds {after:,}.")


def _forget(flags: argparse.Namespace) -> None:
    if not (flags.ids or flags.paths or flags.label or flags.compact or flags.drop_cached):
        raise InputError("Say what to forget, with --ids, --paths or --label; or give --compact.")
    config, _ = _config(flags, "cache_dir")
    classifier = _open(config)
    ids = _selected(classifier, flags)
    for text in flags.label:
        label = classifier.parse_label(text, must_exist=True)
        ids += [sample.id for sample in classifier.samples(label)]
    before = len(classifier)
    classifier.forget(ids)
    classifier.note_cache(config.cache_dir)
    try:
        classifier.save(compact=flags.compact)
    except BaseException:
        classifier.revert()  # the error says that nothing was saved
        raise
    if flags.drop_cached:
        classifier.drop_cached_features()
    print(f"Forgot {before - len(classifier):,} samples. The memory holds {len(classifier):,}.")
    if ids:
        print(
            "Their vectors, paths, pictures and cached features are erased.", _WHAT_STAYS, sep="\n"
        )


def _audit(flags: argparse.Namespace) -> None:

    if flags.min_doubt is not None and not 0 <= flags.min_doubt <= 1:
        raise InputError(f"--min_doubt is {flags.min_doubt}. It runs from 0 to 1.")
    classifier = _open(_config(flags)[0], read_only=True)
    suspects = classifier.audit(flags.min_doubt)
    rows = (suspect._replace(doubt=round(suspect.doubt, 4)) for suspect in suspects)
    _print_table(("id", "label", "suggestion", "doubt", "path"), rows)
    logging.info("%d of %d labels are in doubt.", len(suspects), len(classifier))


def _migrate(flags: argparse.Namespace) -> None:
    config, chosen = _migration_config(flags, *_SETTINGS)
    classifier, migrated = _open(config, read_only=True).migrate(
        flags.to, config, chosen, flags.keep_pictures, flags.overwrite, flags.skip_missing
    )
    _print_migration(flags.to, classifier, *migrated)


def _adapt(flags: argparse.Namespace) -> None:
    config, _ = _migration_config(flags)
    source = _open(config, read_only=True)
    classifier, migrated = source.adapt_as(flags.to, config, flags.skip_missing)
    print(classifier.trial)
    _print_migration(flags.to, classifier, *migrated)


def _migration_config(flags: argparse.Namespace, *uses: str) -> tuple[ConfigDict, dict[str, Any]]:
    urls.refuse(flags.to, "--to")
    has_data = vars(flags)["config.data"] is not None
    return _config(flags, *uses, "checkpoint", *["data", "dataset"] * has_data)


def _print_migration(to: str, classifier: "Classifier", counts: Any, gone: list[Any]) -> None:
    print(
        f"Migrated to {to}: {counts['new']:,} new samples, {counts['corrected']:,} corrected "
        f"and {counts['forgotten']:,} forgotten. {_holdings(classifier)}"
    )
    _print_standing(counts["standing"])
    if gone:
        print(
            f"These {len(gone):,} samples are left out, as their pictures are gone or changed. "
            "If they have moved, repeat the command with --data=FOLDER."
        )
        _print_table(("id", "label", "path"), ((each.id, each.label, each.path) for each in gone))


def _serve(flags: argparse.Namespace) -> None:
    try:
        from ocl_jax.server import launch
    except ModuleNotFoundError as error:
        raise InputError(
            f"The server needs {error.name}: pip install fastapi fastapi-offline uvicorn "
            "python-multipart prometheus-client, which is the extra `serve`."
        ) from None
    from ocl_jax.classifier.classifier import Classifier

    config, chosen = _config(flags, *_SETTINGS)
    own_token = os.environ.get("OCL_JAX_TOKEN", "")
    if own_token and flags.no_token:
        raise InputError("OCL_JAX_TOKEN is set, and --no_token would ignore it. Leave one out.")
    token = "" if flags.no_token else own_token or secrets.token_hex(24)
    with launch.listen(flags.host, flags.port, token) as listener:
        if flags.read_only:
            classifier = _open(config, read_only=True)
            classifier.refuse_other_settings(chosen)
        else:
            classifier = Classifier.open_or_create(
                config.workdir, chosen, flags.keep_pictures is not False
            )
        if flags.keep_pictures:
            classifier.keep_pictures()
        elif flags.keep_pictures is False and classifier.keeps_pictures:
            raise InputError("This classifier keeps its pictures. Leave --no-keep_pictures out.")
        launch.serve(classifier, listener, token, prints_token=token != own_token)


def _check(flags: argparse.Namespace) -> None:
    from ocl_jax.classifier import checking
    from ocl_jax.workdir.workdir import Workdir

    urls.refuse(flags.salvage or "", "--salvage")
    workdir = Workdir.open(_config(flags)[0].workdir)
    result = checking.check(workdir)
    sound = result.living - len(result.lost)
    print(*result.problems or [f"{workdir.path} is whole."], sep="\n")
    if result.living:
        print(f"{sound:,} of the memory's {result.living:,} samples are sound.")
    if flags.salvage:
        checking.salvage(workdir, result, Path(flags.salvage))
        print(f"Copied {sound:,} samples to {flags.salvage}.")
    elif result.problems:
        raise InputError(
            f"{workdir.path} is damaged. Restore it from a backup, or copy its sound samples to a "
            "new memory with --salvage=DIR."
        )
