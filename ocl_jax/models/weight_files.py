"""Finding a network's files, on disk or on the Hugging Face hub, reading and copying them."""

import dataclasses
import json
import logging
import re
import shutil
import tempfile
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np

from data_pipelines.errors import InputError
from ocl_jax.models.state_dict import Tensors
from ocl_jax.models.torch_file import read_torch_file

_log = logging.getLogger(__name__)

_INDEX = ".index.json"  # of weights in several shards
_WHOLE_NAMES = ("model.safetensors", "pytorch_model.bin")
_WEIGHT_NAMES = (*_WHOLE_NAMES, *(name + _INDEX for name in _WHOLE_NAMES))
_TEXT_TOWER = "text_model."  # over half of SigLIP's file, and never used
_CONFIG_NAMES = ("config.json", "preprocessor_config.json")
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


def read(path: Path, configs: Path | None = None) -> WeightFiles:
    """Read a weights file, an index of shards, or the one that a folder holds.

    Its configs lie beside it, unless `configs` names their folder.
    """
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
    config, preprocessor = _read_configs(configs or path.parent)
    return WeightFiles(tensors, config, preprocessor)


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
        for name in _CONFIG_NAMES:  # first, so that cached weights always have them
            _download(repository, name)
        for name in _WEIGHT_NAMES:
            if path := _download(repository, name):
                for shard in _shards(Path(path)):
                    if not shard.exists():
                        _download(repository, shard.name)
                return Path(path)
    except InputError:
        raise
    except Exception as error:  # the hub's client passes on those of its HTTP library
        raise InputError(
            f"{repository}: no such file, and it cannot be downloaded from the Hugging Face hub "
            f"({_cause(error)}). Check the name and the connection, or give the path of a local "
            "copy."
        ) from error
    raise InputError(
        f"{repository}: the hub has neither {' nor '.join(_WHOLE_NAMES)} under this name. "
        "Check the name, or download the weights and give their path."
    )


def bare_snapshot(repository: str) -> Path | None:
    """Return the hub cache's folder of a repository, if it has weights but no preprocessing.

    timm leaves it so, and transformers does if only the model was loaded.
    """
    if weights := _in_hub_cache(repository):
        config, preprocessor = _read_configs(weights.parent)
        if not (config.get("pretrained_cfg") or preprocessor):
            return weights.parent
    return None


def configs_for(snapshot: Path) -> Path:
    """Return where `fetch_configs` keeps those of a bare `snapshot`.

    That is outside the hub's cache, for a run that began without them must not find them there.
    """
    import huggingface_hub

    return huggingface_hub.cached_assets_path("ocl-jax") / f"configs-{snapshot.name}"


def fetch_configs(repository: str, snapshot: Path) -> Path:
    """Return a folder with all the configs of a bare `snapshot`; itself, if the hub is away."""
    folder = configs_for(snapshot)
    if folder.exists():
        return folder
    try:
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (partial := Path(scratch, "configs")).mkdir()
            for name in _CONFIG_NAMES:
                if (snapshot / name).exists():
                    shutil.copy(snapshot / name, partial)
                elif path := _download(repository, name, revision=snapshot.name, cache_dir=scratch):
                    shutil.copy(path, partial / name)
            partial.rename(folder)
    except Exception as error:
        if not folder.exists():  # else another process was first
            _log.warning("%s: its configs cannot be downloaded (%s).", repository, _cause(error))
            return snapshot
    return folder


def fetch_url(url: str) -> Path:
    """Return a copy, kept beside the hub's cache, of weights that are not on the hub."""
    import huggingface_hub

    path = huggingface_hub.cached_assets_path("ocl-jax") / url.rsplit("/", 1)[1]
    if path.exists():
        return path
    try:
        if huggingface_hub.is_offline_mode():
            raise OSError("offline mode is on")
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            partial = Path(folder, path.name)
            with urllib.request.urlopen(url, timeout=30) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
            _read_tensors(partial)  # a cut-off download must not be kept
            partial.replace(path)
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


def _download(repository: str, name: str, **options: Any) -> str | None:
    """Return the path of a repository's file, or None if it has no such file."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return huggingface_hub.hf_hub_download(repository, name, **options)
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        # A mirror's 404 lacks the hub's error header, so the client takes it for an outage.
        cause = error.__cause__
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == 404:
            return None
        raise


def _cause(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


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


def _read_configs(folder: Path) -> list[dict[str, Any]]:
    return [_read_json(folder / name) for name in _CONFIG_NAMES]


def _read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a JSON object ({error}). Repair or remove it.") from error
