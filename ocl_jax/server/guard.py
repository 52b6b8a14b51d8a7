"""What every request passes first: Host, Origin, the token, and the limits on size and queue."""

import asyncio
import ipaddress
import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ocl_jax.server import limits

# These hold nothing of the classifier. The page asks for the token itself.
_OPEN = re.compile(r"/|/page/.*|/health|/docs|/openapi\.json|/static-offline-docs/.*")
_HOST = re.compile(r"(?:\[(?P<six>[^\]]*)\]|(?P<name>[^:]*))(?::\d+)?")
TOO_LARGE = f"A request takes up to {limits.REQUEST_BYTES >> 20} MiB. Send fewer or smaller images."
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "frame-ancestors 'none'; form-action 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_FOR_SWAGGER = {"Content-Security-Policy": "frame-ancestors 'none'"}  # it has an inline script


def is_loopback(host: str) -> bool:
    """Tell whether `host` is this machine by its very spelling. No name is looked up."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """ASGI middleware around `app`. With a `token`, requests must carry it as their bearer."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token, self._pending = app, token, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Answer the request in `scope` with a refusal, or pass it on."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = _HEADERS | (_FOR_SWAGGER if scope["path"] == "/docs" else {})
                MutableHeaders(scope=message).update(headers)
            await send(message)

        if refusal := self._refusal(scope):
            return await refusal(scope, receive, send_with_headers)
        is_work = scope["method"] == "POST"
        self._pending += is_work
        try:
            await self._app(
                scope, _with_deadline(receive) if is_work else receive, send_with_headers
            )
        finally:
            self._pending -= is_work

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # Another site can point its own name at this machine, but it cannot know the token.
        parts = _HOST.fullmatch(host)
        if not self._token and not (parts and is_loopback(parts["six"] or parts["name"] or "")):
            return _no(403, "Without a token, this server answers only to localhost.")
        if headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return _no(403, "Pages of other sites cannot use this server.")
        if self._token and not _OPEN.fullmatch(scope["path"]):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(given.encode(), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                advice = "Send the server's token as `Authorization: Bearer TOKEN`."
                return _no(401, advice, {"WWW-Authenticate": "Bearer"})
        # Starlette limits a body as it is read, but refuses a stated length without the remedy.
        if int(headers.get("content-length", 0)) > limits.REQUEST_BYTES:
            return _no(413, TOO_LARGE)
        if scope["method"] == "POST" and self._pending >= limits.PENDING:
            advice = f"{limits.PENDING} requests are waiting already. Try again."
            return _no(503, advice, {"Retry-After": "1"})
        return None


def _no(status: int, detail: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": detail}, status, headers)


def _with_deadline(receive: Receive) -> Receive:
    """Refuse an upload that stalls, since it would hold its place in the queue."""
    deadline = asyncio.get_running_loop().time() + limits.UPLOAD_SECONDS

    async def receive_in_time() -> Message:
        try:
            async with asyncio.timeout_at(deadline):
                return await receive()
        except TimeoutError:
            raise HTTPException(408, f"An upload may take {limits.UPLOAD_SECONDS} s.") from None

    return receive_in_time
