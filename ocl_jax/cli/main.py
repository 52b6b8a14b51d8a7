"""The `ocl-jax` command."""

import argparse
import errno
import functools
import importlib.metadata
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags as absl_flags
from absl import logging as absl_logging
from absl.flags import argparse_flags

from data_pipelines.base.errors import InputError
from ocl_jax.cli import arguments, comparing, data, memory, predicting, running
from ocl_jax.distributed import hosts
from ocl_jax.distributed.interrupts import Interrupted

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_STOPPED = "Stopped. The same command resumes."


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of every command and flag but --flagfile and --config.KEY."""
    # Only this one of absl's global flags, so that those of other modules cannot clash with ours.
    inherited = absl_flags.FlagValues()
    absl_flags.DEFINE_flag(absl_flags.FLAGS["verbosity"], inherited, module_name="absl.logging")
    installed = importlib.metadata.distributions(name="ocl-jax")
    version = next((each.version for each in installed), "(not installed)")
    new_parser = functools.partial(_new_parser, inherited, version)
    parser = new_parser(
        prog="ocl-jax",
        description="Online continual learning. `ocl-jax COMMAND --help` lists a command's flags.",
    )
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=new_parser
    )
    for module in (running, comparing, predicting, memory, data):
        module.add_commands(commands)
    return parser


def _new_parser(inherited: absl_flags.FlagValues, version: str, **settings: Any) -> Any:
    # An abbreviation that works today would break when a flag is added.
    parser = argparse_flags.ArgumentParser(
        allow_abbrev=False, inherited_absl_flags=inherited, **settings
    )
    parser.add_argument("--version", action="version", version=f"ocl-jax {version}")
    return parser


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the flags in `argv` and its flag files. Their `command` is the function to call."""
    try:
        rest, overrides = arguments.take_overrides(absl_flags.FLAGS.read_flags_from_files(argv))
        flags = build_parser().parse_args(rest or ["--help"])
    except absl_flags.Error as error:
        raise InputError(str(error).removeprefix("ERROR:: ")) from None
    except UnicodeDecodeError:
        raise InputError("The --flagfile cannot be read as text. Save it as UTF-8.") from None
    vars(flags).update(overrides)
    return flags


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's own.

    Returns:
        0; 2 for what the user can put right; or 128 plus the signal that stopped it.
    """
    _show_our_messages()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a locale's own encoding cannot hold every label
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    try:
        flags = parse(sys.argv[1:] if argv is None else argv)
        status = flags.command(flags) or 0
        sys.stdout.flush()
        return status
    except InputError as error:
        return _fail(str(error), 2)
    except BrokenPipeError:  # as in `ocl-jax export | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        return _fail(_explained(error), 2)
    except Interrupted as stop:
        status = _fail(_STOPPED, 128 + stop.signal_number, with_other_hosts=True)
        if stop.left_running:  # Python's own exit would pull JAX from under that thread
            hosts.leave()
            os._exit(status)
        return status
    except KeyboardInterrupt:
        return _fail(_STOPPED, 128 + signal.SIGINT)


def _explained(error: OSError) -> str:
    cause = f"{error.filename or 'A file'}: {error.strerror or error}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "Free some space"
    elif error.filename2:
        cause = f"{error.filename} could not be renamed: {error.strerror}"
        remedy = (
            "Saving needs a file system that renames files and folders, which a mounted bucket "
            "may not. Use another disk, or give the bucket's s3:// or gs:// URL"
        )
    else:
        remedy = "Check the path, its permissions and its disk"
    return (
        f"{cause}. Everything up to the last checkpoint is safe. {remedy}, and repeat the command."
    )


def _fail(message: str, status: int, with_other_hosts: bool = False) -> int:
    absl_logging.debug("Stopped here:", exc_info=True)
    print(f"ocl-jax: {message}", file=sys.stderr, flush=True)
    if hosts.have_joined() and not with_other_hosts:
        os._exit(status)  # an orderly exit would wait for hosts that are waiting for this one
    return status


def _show_our_messages() -> None:
    """Plain lines on stderr. Orbax logs through absl too, at length; that needs --verbosity=1."""
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(
        lambda record: record.pathname.startswith(_PACKAGE) or absl_logging.level_debug()
    )
    logger = absl_logging.get_absl_logger()
    logger.handlers, logger.propagate = [handler], False
    absl_logging.set_verbosity(absl_logging.INFO)


if __name__ == "__main__":
    sys.exit(main())
