"""Turns data of an older format into today's form, as it is read.

No other module knows that there was an older form. Each function here takes the version that the
data was stored with, and applies the steps from there on. The values in this file are those of
their own time, so they must not follow today's defaults or code.

Version 2 copied config.json's `resolved` and a run's progress as it found them, so its files may
hold those of version 1. The steps to version 3 fill in what these lack.

docs/architecture.md says how to add a step.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from pathlib import PurePath
from typing import Any

import numpy as np

from ocl_jax.storage import layout

FORMAT_VERSION = 3

Data = dict[str, Any]


def json_file(name: str, content: Data, version: int) -> Data:
    """Return the `content` of the JSON file called `name` in today's form."""
    if name == layout.SETUP and {"config", "data", "resolved"} <= content.keys():
        # Version 2 stamped its own number on a config of version 1, when it copied a classifier.
        if version < 2 or (version == 2 and "metric" not in content["config"]):
            content["config"] = _config_to_2(content["config"])
        if version < 3:
            content = _setup_to_3(content)
    if name == layout.SUMMARY and version < 3:
        content = _summary_to_3(content)
    return content


def metrics_line(line: Data, version: int) -> Data:
    """Return a line of metrics.jsonl in today's form."""
    if version < 2 and line.get("probe_accuracy") is not None:
        line["probe_seen_accuracy"] = math.nan  # it was not measured
    return line


def checkpoint(state: Data, version: int, read_config: Callable[[], Data]) -> Data:
    """Return a checkpoint's `state` in today's form.

    Args:
        state: As it was stored. It is changed in place.
        version: That of the checkpoint.
        read_config: Returns the config of the run, in today's form.
    """
    if version >= FORMAT_VERSION:
        return state
    for learner in _dicts_in(state["learner"]):
        if version < 2:
            _learner_to_2(learner, read_config)
        if version < 3:
            _learner_to_3(learner, state, read_config)
    if version < 3:
        _records_to_3(state, read_config)
        _requests_to_3(state)
    return state


# A learner's state may hold another's, at any depth: behind the scaler, behind a base network, or
# inside a user's own learner. So a built-in learner is recognised by its keys, wherever it lies.
# A step must match on the keys of the version that it upgrades from.
_MEMORY_BEFORE_3 = {"method", "classes", "arguments", "scaler", "memory", "tuning", "flops"}
_SCALER = {"count", "origin", "total", "squares"}
_FUNCTIONAL = {"statistics", "rows", "labels", "folded"}
_REPLAY_1 = {"train", "stale", "seen", "buffer", "counts", "pending", "loss"}
_REPLAY_2 = {"train", "stale", "seen", "buffer", "counts", "pending", "info"}
_STAGED = {"train", "kept", "step_of", "counts", "loss"}


def _dicts_in(tree: Any) -> list[Data]:
    if isinstance(tree, dict):
        return [tree, *_dicts_in(list(tree.values()))]
    if isinstance(tree, list | tuple):
        return [found for item in tree for found in _dicts_in(item)]
    return []


# From version 1 to version 2.

_CONFIG_ADDED_IN_2: Data = {
    "name": "",
    "delay": 0,
    "label_share": 1.0,
    "label_noise": 0.0,
    "precision": "auto",
    "deterministic": True,
    "metric": "cosine",
    "capacity": 0,
    "eviction": "oldest",
    "compare": {"names": ""},
    "probe": {"updates": 32},
    "dataset": {
        "first_step": 0,
        "disjoint_share": 0.5,
        "blurry_share": 0.1,
        "class_level": 0,
        "task_level": 0,
        "task_column": "",
        "feature_columns": "",
        "label_kind": "auto",
        "ties": "shuffled",
    },
    "replay": {
        "speed": 1.0,
        "gss_comparisons": 10,
        "infors_learnability": 1.0,
        "infors_threshold": 0.0,
    },
}
_MEMBERS_IN_1 = (
    *("nearest", "sharp_vote", "broad_vote", "plain_vote", "recent_vote"),
    *("discriminant", "bold_discriminant", "class_mean", "class_size", "class_novelty"),
    *("last_label", "persistence", "last_4", "last_32", "last_512", "none"),
)
_TIMED_MEMBERS = {
    **{"recent_vote": 0.0, "class_size": 0.0, "last_label": 0.0, "persistence": 1.5},
    **{"last_4": 0.0, "last_32": 0.0, "last_512": 0.0},
}
_MEMBERS_IN_2 = {  # those of the discriminant, with their first weights
    **{"ridge": 0.0, "nearest": 1.0, "twin": 1.0, "broad_vote": 0.5},
    **{"discriminant": 0.5, "bold_discriminant": 0.5, **_TIMED_MEMBERS, "none": -6.0},
}
# Batches that arrived while one was trained on, on the fast stream. Other methods had 1.
_REPLAY_STRIDES_IN_1 = {"lwf": Fraction(4, 3), "rwalk": Fraction(2), "mir": Fraction(5, 2)}


def _config_to_2(config: Data) -> Data:
    for key, added in _CONFIG_ADDED_IN_2.items():
        if isinstance(added, dict):
            config[key] = added | config[key]
        else:
            config.setdefault(key, added)
    for name, value in config["options"].items():
        if isinstance(value, str) and value.lower() in ("true", "false"):  # stored as typed
            config["options"][name] = value.lower() == "true"
    return config


def _learner_to_2(state: Data, read_config: Callable[[], Data]) -> None:
    keys = set(state)
    if keys >= _MEMORY_BEFORE_3:
        state.setdefault("renamed", [])
        added = {"metric": "cosine", "capacity": 0, "eviction": "oldest"}
        state["arguments"] = added | state["arguments"]
        state["memory"]["log"].setdefault("relabelled", np.empty((0, 2), np.int64))
        if "blends" in state["tuning"] and "members" not in state["tuning"]:
            state["tuning"] = _hybrid_to_2(state)
    elif keys == _SCALER:
        state["opening"] = None
    elif keys >= _FUNCTIONAL:
        state.setdefault("refreshes", 0)
        if "biases" in state["statistics"]:  # a linear model
            state["statistics"].setdefault("samples", np.array(state["folded"]))
    elif keys == _REPLAY_1:
        _replay_to_2(state, read_config())
    elif keys == {"samples"} and _streaming_method(read_config()) in ("arf", "emt"):
        state["asked"] = True


def _hybrid_to_2(state: Data) -> Data:
    """Version 1 had other members, and no ridge. A memory that is small enough now gets one."""
    old, log = state["tuning"], state["memory"]["log"]
    kept = old["keepsakes"]
    is_living = ~np.isin(kept["ids"], log["forgotten"])
    held = log["length"] - len(log["forgotten"])
    is_small = held < min(max(8 * state["arguments"]["dim"], 128), 4096)
    if is_small and is_living.sum() == held:
        inputs = {key: rows[is_living] for key, rows in kept.items()}
        return {"keepsakes": inputs, "framed": max(held, 32), "members": [], "blends": {}}

    def with_new_members(name: str, blend: Data) -> Data:
        moves = np.array([[old == new for new in _MEMBERS_IN_2] for old in _MEMBERS_IN_1])
        if name == "any":  # which now does without the members that look at time
            moves[[member in _TIMED_MEMBERS for member in _MEMBERS_IN_1]] = False
        weights = np.where(moves.any(axis=0), blend["weights"] @ moves, [*_MEMBERS_IN_2.values()])
        duels = blend["duels"] @ moves[:-1, :-1]
        return blend | {"weights": weights, "scores": blend["scores"] @ moves, "duels": duels}

    blends = {name: with_new_members(name, blend) for name, blend in old["blends"].items()}
    return old | {"members": list(_MEMBERS_IN_2), "blends": blends, "newton_steps_due": 6}


def _replay_to_2(state: Data, config: Data) -> None:
    """Version 1 numbered a buffer's samples among those trained on, not by stream position."""
    settings = config["replay"]
    offered = state["buffer"]["offered"]
    if settings["buffer"] == "fifo":
        numbers = np.arange(max(offered - settings["capacity"], 0), offered)
    else:
        numbers = state["buffer"]["slots"]
    stride = Fraction(1)
    if settings["stream"] == "fast":
        stride = _REPLAY_STRIDES_IN_1.get(_streaming_method(config), stride)
    batches, rows = np.divmod(numbers, settings["batch_size"])
    positions = batches * stride.numerator // stride.denominator * settings["batch_size"] + rows
    # No method or buffer of version 1 reads the labels in the slots.
    slots = {"position": positions, "label": np.full(len(positions), -1)}

    extras = state["train"]
    train = {key: extras.pop(key) for key in ("params", "stats", "moments")}
    state["train"] = train | {"extras": extras}
    state["buffer"] = {"offered": offered, "slots": slots}
    state["info"] = {"loss": state.pop("loss")}
    stores_all = settings["buffer"] == "all"
    state["counts"]["most_stored"] = offered if stores_all else len(positions)


def _streaming_method(config: Data) -> str:
    """Return the method that learns from the stream, which for `base` is the one behind it."""
    return config["base"]["method"] if config["method"] == "base" else config["method"]


# From version 2 to version 3.

_MOVED_CLASSES = {
    "ocl_jax.learners.frozen.acm:ACM": "ocl_jax:ACM",
    "ocl_jax.learners.frozen.hybrid.learner:Hybrid": "ocl_jax:Hybrid",
    "ocl_jax.learners.frozen.adapter:FunctionalLearner": "ocl_jax.functional:FunctionalLearner",
    "ocl_jax.learners.replay.learner:ReplayLearner": "ocl_jax.replay:ReplayLearner",
}
_SUMMARY_ADDED_IN_2 = (
    "anytime_accuracy accuracy_matrix backward_transfer minimum_accuracy worst_case_accuracy "
    "stability_gap dips task_ends"
)
_DIGEST_KEYS = {
    "the number of classes": "classes.count",
    "the names of the classes": "classes.names",
    "the width of the features": "features.width",
} | {
    phrase.format(split): f"{split}.{key}"
    for split in ("pretrain", "train", "test")
    for phrase, key in (
        ("the number of {} rows", "count"),
        ("the {} features or their order", "features"),
        ("the {} paths or their order", "paths"),
        ("the {} labels", "labels"),
        ("the {} timestamps", "timestamps"),
    )
}
# A run that began with one of these goes on with it, unless its command now names another value.
_DEFAULTS_BEFORE_3 = {
    **{"scale": True, "replay.stream": "fast"},
    **{"cope.learning_rate": 0.005, "cope.inertia": 0.99, "hal.trial_momentum": True},
    **{"ocs.replay_weight": 0.5, "der_pruned.open_share": 0.0, "slda.pooled": False},
    **{"dataset.ties": "shuffled", "dataset.apostrophes": "keep"},
    **{"dataset.levels": "each", "dataset.rules": 2},
    **{"dataset.validation_rows": "pretrain", "pretrain_only": True, "tuning": True},
}
# By method, the stages of the first step and those of later steps. They were stored by number.
_STAGES = {
    "offline": ("train", "train"),
    "icarl": ("grow_head train herd average_exemplars",) * 2,
    "end_to_end": ("grow_head train herd", "grow_head train keep_teacher balance herd"),
    "bic": (
        "hold_out train herd",
        "grow_head hold_out train reset_correction correct fold_correction herd",
    ),
    "wa": ("grow_head train align herd",) * 2,
    "remind": ("train fit_quantiser store_base", "stream"),
    **dict.fromkeys(("base", "acm_base", "hybrid_base", "slda_base"), ("train stream", "stream")),
    **{
        method: (
            f"add_auxiliary_head {middle} drop_aids herd",
            f"expand {middle} drop_aids reset_head balance herd",
        )
        for method, middle in (
            ("der", "train"),
            ("der_pruned", "add_gates train prune"),
            ("simple_der", "train prune tune"),
        )
    },
}


def _setup_to_3(setup: Data) -> Data:
    config = setup["config"]
    config["method"] = _MOVED_CLASSES.get(config["method"], config["method"])
    config["dataset"] |= {"apostrophes": "keep", "validation_rows": "pretrain"}
    config["dataset"] |= {"format": "auto", "keep": "", "levels": "each", "rules": 2}
    config["preprocessing"]["normalise"] = True
    config["compare"]["columns"] = ""
    config.get("der_pruned", {})["open_share"] = 0.0
    config.get("slda", {})["pooled"] = False
    config.get("hal", {})["trial_momentum"] = True
    config |= {"preset": "", "tuning": config["pretrain_only"], "validation": 0.0}
    config["adapt"] = "none"
    config["adaptation"] = {
        "photos": 4096,
        "start": 256,
        "rank": 8,
        "steps": 0,
        "learning_rate": 0.0,
    }
    if setup["resolved"]["data_kind"] == "features":  # no such backbone was used
        config["backbone"] = ""
    data = {_DIGEST_KEYS[phrase]: digest for phrase, digest in setup["data"].items()}
    resolved = {
        "levels": "each",
        "shift": 0,
        "blind_windows": {},
        "metric": "cosine" if data else config["metric"],  # a classifier kept it in its config
        "scale": config["scale"],
        "defaults": _defaults_in(config),
        "precision": "float32",
        "trained_backbone": config["backbone"],
        "backbone_configs": None,
        "feature_names": [],
        "source": None,
        "arguments": {},
        "migrated_from": None,
    } | setup["resolved"]
    resolved["backbone_configs"] = resolved["backbone_configs"] and "before_3"
    resolved["split"] = "none" if _streamed_every_shard(setup) else config["dataset"]["split"]
    # Both kinds of digest were taken by rules that are gone, so neither can be compared.
    if resolved["source"]:
        resolved["source"] = f"unverified:{resolved['source']}"
    resolved["arguments"] = {
        name: value
        for name, value in resolved["arguments"].items()
        if not str(value).startswith("digest ")
    }
    return {"config": config, "data": data, "resolved": resolved}


def _defaults_in(config: Data) -> Data:
    def stored(key: str) -> Any:
        section, _, name = key.rpartition(".")
        return (config.get(section, {}) if section else config).get(name)

    return {key: value for key, value in _DEFAULTS_BEFORE_3.items() if stored(key) == value}


def _streamed_every_shard(setup: Data) -> bool:
    """Tell whether a run may have streamed a folder's train.npz and test.npz alike."""
    config, counts = setup["config"], setup["data"]
    is_folder_of_features = (
        setup["resolved"]["data_kind"] == "features"
        and PurePath(config["data"]).suffix not in (".npz", ".safetensors", ".csv", ".parquet")
        and config["data"] != "arrays in memory"
    )
    held_out = [counts.get(f"the number of {split} rows") for split in ("pretrain", "test")]
    return is_folder_of_features and config["dataset"]["split"] == "auto" and held_out == [0, 0]


def _summary_to_3(summary: Data) -> Data:
    for key in _SUMMARY_ADDED_IN_2.split():
        summary.setdefault(key, None)
    summary.setdefault("method_keys", ["options"])
    summary |= dict.fromkeys(("backbone", "preprocessing", "embedder", "scale"))  # not recorded
    summary["cost_rule"], summary["adaptations"] = 1, []
    summary["skipped"] = summary["learner"].get("skipped_samples", 0)
    summary["method"] = _MOVED_CLASSES.get(summary["method"], summary["method"])
    return summary


def _records_to_3(state: Data, read_config: Callable[[], Data]) -> None:
    empty_column = {"length": 0, "checksum": 0}
    state.setdefault("names", {"text": empty_column, "ends": empty_column})
    state["names"].setdefault("generation", 0)
    if progress := state.get("progress"):
        progress.setdefault("unlearned", 0)
        is_whole = progress["summary"] and not read_config()["limit"]
        progress["length"] = progress["position"] - progress["unlearned"] if is_whole else 0
        progress["step_predictions"] = {}
        state["files"].setdefault("given", empty_column)
        if progress["summary"]:
            _summary_to_3(progress["summary"])


def _requests_to_3(state: Data) -> None:
    """Under a capacity, tell forgetting from eviction as far as the log shows it."""
    learner = state["learner"]
    if not (learner.keys() >= {"method", "memory", "ranker"} and learner["arguments"]["capacity"]):
        return
    capacity, log = learner["arguments"]["capacity"], learner["memory"]["log"]
    forgotten = log["forgotten"]
    if log["length"] <= capacity - capacity // 16:  # it has never been full
        state["forgotten_on_request"] = forgotten
    elif learner["arguments"]["eviction"] == "oldest":
        oldest_living = np.setdiff1d(np.arange(len(forgotten) + 1), forgotten)[0]
        state["forgotten_on_request"] = forgotten[forgotten > oldest_living]


def _learner_to_3(state: Data, whole: Data, read_config: Callable[[], Data]) -> None:
    keys = set(state)
    if keys >= _MEMORY_BEFORE_3:
        state["memory"]["search_width"] = state["memory"].pop("guard")
        ranker = state.pop("tuning")
        state["ranker"] = _hybrid_to_3(ranker) if "blends" in ranker else ranker
    elif keys >= _FUNCTIONAL:
        state["solves"] = state.pop("refreshes")
        if ":" not in _streaming_method(read_config()):
            _drop_class_padding(state["statistics"], len(whole["progress"]["classes"]))
    elif keys >= _REPLAY_2:
        state["ended"] = None
    elif keys >= _STAGED and (stages := _STAGES.get(read_config()["method"])):
        counts = state["counts"]
        names = stages[1 if counts["step"] else 0].split()
        counts["stage"] = ["open", *names][counts["stage"]]


def _hybrid_to_3(old: Data) -> Data:
    new = {"inputs": old["keepsakes"], "blends": old["blends"]}
    new["newton_steps_due"] = old.get("newton_steps_due", 0)
    if "framed" in old:
        model = {"transform_rows": old["framed"], "transform": None}
        return new | {"kind": "ridge", "model": model}
    model = {key: old[key] for key in ("sums", "lagged", "moments", "metric")}
    return new | {"kind": "discriminant", "model": model | {"metric_holds_forgotten": False}}


def _drop_class_padding(statistics: Data, classes: int) -> None:
    """Built-in methods kept rows for five classes, even where the data had fewer."""
    for name in statistics.keys() & {"sums", "counts", "biases", "seen"}:
        statistics[name] = statistics[name][:classes]
