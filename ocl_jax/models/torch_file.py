"""Reading the tensors of a `torch.save` file without PyTorch, and without running its code.

A pickle calls whatever it names. Here three names build arrays and dictionaries, and every other
name stands for an object that does nothing.
"""

import collections
import pickle
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

from data_pipelines.io.torch_container import open_torch_container
from ocl_jax.models.state_dict import Tensors

_DTYPES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": np.float64,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
}
_WRAPPERS = ("teacher", "state_dict", "model")  # where training checkpoints keep the network


def read_torch_file(path: Path) -> Tensors:
    """Return the state dict of a file in PyTorch's zip format, or in the one before 1.6."""
    with open_torch_container(path) as container:
        unpickler = _Unpickler(container.pickled)
        content = unpickler.load()
        container.fill(unpickler.storages)
    if isinstance(content, dict):
        content = next((content[k] for k in _WRAPPERS if isinstance(content.get(k), dict)), content)
        if tensors := {k: v for k, v in content.items() if isinstance(v, np.ndarray)}:
            return tensors
    raise ValueError("it holds no state dict")


class _Ignored:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    """Its tensors are views of `storages`, which are still to be filled."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storages: dict[str, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _DTYPES:
            return name
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *args: _tensor(*args[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
        return _Ignored

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, kind, key, _, size, *_ = pid
        return self.storages.setdefault(key, np.zeros(size, _DTYPES[kind]))


def _tensor(storage: np.ndarray, offset: int, shape: tuple, strides: tuple) -> np.ndarray:
    # Unlike `as_strided`, this constructor refuses a view that reaches outside its buffer.
    step = storage.itemsize
    buffer = storage.view(np.uint8)
    return np.ndarray(shape, storage.dtype, buffer, offset * step, [s * step for s in strides])
