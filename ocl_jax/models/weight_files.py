"""Finding a network's files, on disk or on the Hugging Face hub, reading and copying them."""

import dataclasses
import json
import logging
import re
import shutil
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from data_pipelines.base import atomic
from data_pipelines.base.errors import InputError
from ocl_jax.models.state_dict import Tensors
from ocl_jax.models.torch_file import read_torch_file

_log = logging.getLogger(__name__)

_INDEX = ".index.json"  # of weights in several shards
_WHOLE_NAMES = ("model.safetensors", "pytorch_model.bin")
_WEIGHT_NAMES = (*_WHOLE_NAMES, *(name + _INDEX for name in _WHOLE_NAMES))
_TEXT_TOWER = "text_model."  # over half of SigLIP's file, and never used
_CONFIG_NAMES = ("config.json", "preprocessor_config.json")
_PROCESSOR = "processor_config.json"  # in which transformers 5 nests the image's, which then wins
# Whether the preprocessing that the files state is used. A work directory from before format 3
# goes on without `_PROCESSOR`, and without the keys that turn scaling off.
UseConfigs = bool | Literal["before_3"]
SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


@dataclasses.dataclass(frozen=True)
class WeightFiles:
    """The tensors, with the `config.json` and `preprocessor_config.json` beside them, if any."""

    tensors: Tensors
    config: dict[str, Any]
    preprocessor: dict[str, Any]


def is_hub_name(name: str) -> bool:
    """Return whether `name` has the form OWNER/MODEL."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)) and not name.endswith(SUFFIXES)


def read(path: Path, with_configs: UseConfigs = True) -> WeightFiles:
    """Read a weights file, an index of shards, or the one that a folder holds, with its configs."""
    if path.is_dir():
        path = _weights_in(path)
    tensors: Tensors = {}
    for shard in _shards(path):
        try:
            tensors |= _read_tensors(shard)
        except Exception as error:  # a damaged file can fail in any way
            raise InputError(
                f"{shard}: cannot be read as weights ({error}). "
                "Give a whole .safetensors file or PyTorch state dict."
            ) from error
    return WeightFiles(tensors, *_read_configs(path.parent, with_configs))


def write(folder: Path, content: WeightFiles) -> None:
    """Write `content` to `folder`, as transformers lays it out."""
    from safetensors.numpy import save

    tensors = {name: np.asarray(value, order="C") for name, value in content.tensors.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, settings in zip(_CONFIG_NAMES, (content.config, content.preprocessor), strict=True):
        (folder / name).write_text(json.dumps(settings, indent=2))
    (folder / _WHOLE_NAMES[0]).write_bytes(save(tensors))


def fetch(repository: str) -> Path:
    """Return the weights of a hub repository. Only the first call uses the network."""
    if cached := _in_hub_cache(repository):
        return cached
    try:
        # First, so that cached weights always have them.
        _download(repository, [*_CONFIG_NAMES, _PROCESSOR])
        for name in _WEIGHT_NAMES:
            path = _download(repository, [name]) / name
            if path.exists():
                _download(repository, [shard.name for shard in _shards(path)])
                return path
    except InputError:
        raise
    except Exception as error:  # the hub's client passes on those of its HTTP library
        raise InputError(
            f"{repository}: no such file, and it cannot be downloaded from the Hugging Face hub "
            f"({_cause(error)}). Check the name and the connection, or give the path of a local "
            "copy."
        ) from error
    raise InputError(
        f"{repository}: neither {' nor '.join(_WHOLE_NAMES)} could be had from the hub. "
        "Check the name and the connection, or download the weights and give their path."
    )


def cache_states_preprocessing(repository: str) -> bool:
    """Tell whether the hub's cache holds a repository's weights together with their preprocessing.

    timm caches the weights alone, and so does transformers if only the model was loaded.
    """
    weights = _in_hub_cache(repository)
    if weights is None:
        return False
    config, preprocessor = _read_configs(weights.parent)
    return bool(config.get("pretrained_cfg") or preprocessor)


def fetch_configs(repository: str, weights: Path) -> None:
    """Download the configs that belong beside cached `weights`. If that fails, only warn."""
    try:
        _download(repository, [*_CONFIG_NAMES, _PROCESSOR], revision=weights.parent.name)
    except Exception as error:
        _log.warning("%s: its configs cannot be downloaded (%s).", repository, _cause(error))


def fetch_url(url: str) -> Path:
    """Return a copy, kept beside the hub's cache, of weights that are not on the hub."""
    import huggingface_hub

    path = huggingface_hub.cached_assets_path("ocl-jax") / url.rsplit("/", 1)[1]
    if path.exists():
        return path
    try:
        if huggingface_hub.is_offline_mode():
            raise OSError("offline mode is on")
        with atomic.replacing(path, shared=True) as partial:
            with urllib.request.urlopen(url, timeout=30) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
            read_torch_file(partial)  # a cut-off download must not be kept
    except Exception as error:
        raise InputError(
            f"{url}: cannot be downloaded ({error}). "
            "Check the connection, or give the path of a local copy."
        ) from error
    return path


def _in_hub_cache(repository: str) -> Path | None:
    import huggingface_hub

    for name in _WEIGHT_NAMES:
        path = huggingface_hub.try_to_load_from_cache(repository, name)
        if isinstance(path, str) and all(shard.exists() for shard in _shards(Path(path))):
            return Path(path)
    return None


def _download(repository: str, names: Sequence[str], **options: str) -> Path:
    """Download those of the files `names` that a repository has, and return their folder."""
    from huggingface_hub import snapshot_download

    arguments: dict[str, Any] = {"allow_patterns": list(names), **options}
    return Path(snapshot_download(repository, **arguments))


def _cause(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _weights_in(folder: Path) -> Path:
    for name in _WEIGHT_NAMES:
        if (folder / name).is_file():
            return folder / name
    found = [path for path in folder.iterdir() if path.suffix in SUFFIXES]
    if len(found) != 1:
        raise InputError(
            f"{folder}: holds {len(found)} weights files ({', '.join(SUFFIXES)}). "
            "Give the path of one."
        )
    return found[0]


def _shards(path: Path) -> list[Path]:
    """The files that hold the tensors: those that an index names, or else `path` itself."""
    if not path.name.endswith(_INDEX):
        return [path]
    try:
        return sorted({path.with_name(name) for name in _read_json(path)["weight_map"].values()})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: its weight_map must give each tensor the name of a file in the same folder. "
            "Copy or download the model again."
        ) from error


def _read_tensors(path: Path) -> Tensors:
    if path.suffix in SUFFIXES[1:]:
        return {k: v for k, v in read_torch_file(path).items() if not k.startswith(_TEXT_TOWER)}
    from safetensors import safe_open

    with safe_open(path, "numpy") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names if not name.startswith(_TEXT_TOWER)}


def _read_configs(folder: Path, use: UseConfigs = True) -> tuple[dict[str, Any], dict[str, Any]]:
    config, preprocessor = (_read_json(folder / name) for name in _CONFIG_NAMES)
    if not use:
        return {} if "pretrained_cfg" in config else config, {}  # timm's states the preprocessing
    if use == "before_3":
        unread = ("do_normalize", "do_rescale", "rescale_factor")
        return config, {key: value for key, value in preprocessor.items() if key not in unread}
    return config, _read_json(folder / _PROCESSOR).get("image_processor") or preprocessor


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a JSON object ({error}). Repair or remove it.") from error
