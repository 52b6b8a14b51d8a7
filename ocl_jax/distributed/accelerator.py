"""Setting JAX up so that a run on an accelerator repeats exactly, and compiles only once."""

import os

import jax
from absl import logging
from jax._src.xla_bridge import backends_are_initialized  # JAX has no public way to ask
from jax.experimental.compilation_cache import compilation_cache

from data_pipelines.base.cache import cache_folder

# It excludes operations that add in a varying order, and turns autotuning off.
_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"
_DECIDING_FLAGS = ("xla_gpu_deterministic_ops", "xla_gpu_exclude_nondeterministic_ops")
_flag_is_ours = False


def set_determinism(deterministic: bool) -> None:
    """Ask a GPU for equal results each time, if `deterministic`. The user's own flags stay.

    XLA reads its flags once, so if JAX has already started in the other way, this can only warn.
    """
    global _flag_is_ours
    flags = os.environ.get("XLA_FLAGS", "")
    # Without a leading dash, XLA_FLAGS names a file of flags.
    is_decided = any(flag in flags for flag in _DECIDING_FLAGS) or flags.strip()[:1] not in "-"
    if not backends_are_initialized():
        if deterministic and not is_decided:
            os.environ["XLA_FLAGS"], _flag_is_ours = f"{flags} {_DETERMINISTIC}".strip(), True
    elif jax.default_backend() == "gpu":
        if deterministic and not is_decided:
            logging.warning(
                "JAX has already started, so two runs on this GPU may differ. Set XLA_FLAGS=%s "
                "before JAX is first used, or set deterministic to false.",
                _DETERMINISTIC,
            )
        elif not deterministic and _flag_is_ours:
            logging.warning("deterministic is false, but this process began with it true.")


def cache_compilations() -> None:
    """On an accelerator, keep compiled programs on disk, unless that is set up. It starts JAX."""
    if jax.default_backend() != "cpu" and not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        # Not in `cache_dir`, which people may share: JAX runs the programs that it finds here.
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()  # JAX may have found it unset already
