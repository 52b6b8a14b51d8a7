"""A learner's state as named arrays and JSON, and back. Reading it imports and runs nothing.

In the JSON, {"$array": "3"} stands for the array named 3. $tuple, $items and $key mark tuples,
dicts with other keys than text, and PRNG keys.
"""

import collections
import functools
import json
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

State = dict[str, Any]


def flatten(state: State) -> dict[str, np.ndarray]:
    """Return host copies of the arrays, and under "tree" the JSON that holds them together.

    Args:
        state: Dicts, lists, tuples and named tuples of numeric arrays, PRNG keys and JSON values.
            What JSON lacks is written as an object with a key that starts with "$".

    >>> unflatten(flatten({"counts": {7: (1, 2)}}))
    {'counts': {7: (1, 2)}}
    """
    arrays: dict[str, np.ndarray] = {}
    tree = json.dumps(_encode(state, arrays)).encode()
    return {**arrays, "tree": np.frombuffer(tree, np.uint8)}


def unflatten(arrays: dict[str, np.ndarray]) -> State:
    """Return the state that `flatten` made `arrays` from. Every array is a NumPy array."""
    return json.loads(arrays["tree"].tobytes(), object_hook=lambda node: _decode(node, arrays))


def _encode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if node is None or isinstance(node, str | int | float):
        return node
    if isinstance(node, np.generic):
        return node.item()
    if isinstance(node, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in node):
            return {key: _encode(value, arrays) for key, value in node.items()}
        return {"$items": _encode([list(pair) for pair in node.items()], arrays)}
    if isinstance(node, list):
        return [_encode(item, arrays) for item in node]
    if isinstance(node, tuple):
        encoded, kind = {"$tuple": _encode(list(node), arrays)}, type(node)
        if hasattr(kind, "_fields"):
            encoded |= {"module": kind.__module__, "name": kind.__qualname__}
            encoded |= {"fields": kind._fields}
        return encoded
    if isinstance(node, jax.Array) and jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
        bits = _encode(jax.random.key_data(node), arrays)
        return {"$key": bits, "impl": str(jax.random.key_impl(node))}
    if not isinstance(node, np.ndarray | jax.Array) or node.dtype.kind in "OUS":
        raise TypeError(
            f"state holds a {type(node).__name__}, not numeric arrays and JSON values in dicts, "
            "lists and tuples"
        )
    if node.size == 0:  # Orbax refuses these
        return {"$empty": node.shape, "dtype": node.dtype.name}
    # A copy, because a train step may donate the original.
    arrays[name := str(len(arrays))] = np.array(node)
    return {"$array": name}


def _decode(node: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case {"$array": name}:
            return np.array(arrays[name])
        case {"$empty": shape, "dtype": dtype}:
            return np.empty(shape, dtype)
        case {"$items": pairs}:
            return dict(pairs)
        case {"$tuple": items, "module": module, "name": name, "fields": fields}:
            return tuple.__new__(_named_tuple(module, name, tuple(fields)), items)
        case {"$tuple": items}:
            return tuple(items)
        case {"$key": bits, "impl": impl}:
            return jax.random.wrap_key_data(bits, impl=impl)
    return node


def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """Return the class if it is already imported, as a resuming learner's is; else a stand-in."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    is_tuple = isinstance(found, type) and issubclass(found, tuple)
    if is_tuple and getattr(found, "_fields", None) == fields:
        return found
    return _stand_in(module, name, fields)


@functools.cache
def _stand_in(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """It keeps the original's name, so saving the state again loses nothing."""
    kind: Any = collections.namedtuple("Stored", fields, rename=True, module=module)  # type: ignore[misc]
    kind.__qualname__ = name
    return kind
