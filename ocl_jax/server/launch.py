"""Binding the address, and running uvicorn until a signal."""

import contextlib
import re
import signal
import socket

import uvicorn

from data_pipelines.base.errors import InputError
from ocl_jax.classifier.classifier import Classifier
from ocl_jax.server import app, limits
from ocl_jax.server.guard import is_loopback
from ocl_jax.server.service import Service

_MAKE_A_TOKEN = "Set OCL_JAX_TOKEN to a secret, such as the output of `openssl rand -hex 16`."


def listen(host: str, port: int, token: str) -> socket.socket:
    """Return a socket at `host` and `port`. Any but a loopback address needs a `token`."""
    if not token and not is_loopback(host):
        raise InputError(f"Other machines could reach --host={host}. Leave --no_token out.")
    if token and not re.fullmatch(r"[!-~]{16,}", token):
        raise InputError(f"A token is 16 or more ASCII characters, with no space. {_MAKE_A_TOKEN}")
    if not 0 <= port <= 65_535:
        raise InputError(f"--port is {port}. It runs from 0 to 65535.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(classifier: Classifier, listener: socket.socket, token: str, prints_token: bool) -> None:
    """Serve `classifier` on `listener` to those with the `token`, until SIGTERM or Ctrl-C.

    With `prints_token`, the printed link carries it, in the part that a browser never sends.
    """
    # uvicorn answers the requests in hand, and then raises the signal again.
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            contextlib.suppress(KeyboardInterrupt),
            contextlib.closing(Service(classifier)) as service,
        ):
            config = uvicorn.Config(
                app.build(service, token),
                log_level="warning",
                lifespan="off",
                ws="none",
                timeout_graceful_shutdown=limits.UPLOAD_SECONDS,
            )
            host, port = listener.getsockname()[:2]
            link = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            print(f"{link}/#token={token}" if prints_token else link, flush=True)
            uvicorn.Server(config).run([listener])
    finally:
        signal.signal(signal.SIGTERM, usual)
