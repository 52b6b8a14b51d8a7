"""The routes. Each checks what was sent, and makes one call of the service or the classifier."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import prometheus_client
from fastapi import APIRouter, Depends, FastAPI, Form, HTTPException, Query, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from data_pipelines.base.errors import InputError
from ocl_jax.classifier.classifier import Classifier
from ocl_jax.classifier.predictions import Prediction, Sample
from ocl_jax.server import changes, limits, schemas
from ocl_jax.server.guard import TOO_LARGE, Guard
from ocl_jax.server.service import Service, Upload

_PAGE = Path(__file__).with_name("page")


def build(service: Service, token: str) -> ASGIApp:
    """Return the application over `service`. Requests must carry the `token`, unless it is ""."""
    app: FastAPI = FastAPIOffline(
        title="ocl-jax",
        summary="A classifier that learns from each correction.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    # `Guard` checks the token. This only tells the OpenAPI page of it.
    bearer = [Depends(HTTPBearer(auto_error=False))] if token else []
    app.include_router(_reading, dependencies=bearer)
    app.include_router(_changing, dependencies=[*bearer, Depends(_refuse_if_read_only)])
    app.mount("/page", StaticFiles(directory=_PAGE))
    app.add_exception_handler(InputError, _bad_input)
    app.add_exception_handler(RequestValidationError, _bad_request)
    app.add_exception_handler(413, _too_large)
    return _timed(Guard(RequestBodyLimitMiddleware(app, limits.REQUEST_BYTES), token), service)


async def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
Texts = Annotated[list[schemas.Text], Form()]
_reading, _changing = APIRouter(), APIRouter()


@_reading.get("/", include_in_schema=False)
async def page() -> FileResponse:
    """The page."""
    return FileResponse(_PAGE / "index.html")


@_reading.post("/predict", response_model=list[Prediction])
async def predict(service: Served, images: list[UploadFile]) -> Response:
    """Label the `images`, and show the nearest taught ones."""
    return _with_paths(await service.predict(await _read(images)))


@_changing.post("/learn")
async def learn(
    service: Served,
    images: list[UploadFile],
    label: Texts,
    expected: Texts = [],  # noqa: B006 (FastAPI copies it)
    keep_names: Annotated[bool, Form()] = False,
) -> list[schemas.Learned]:
    """Learn the `images`, under one `label` for all or one each. A known image takes the label.

    `expected` gives their present labels in the same way, with "" for an image that is not taught.
    With `keep_names`, each file's name becomes its sample's path, after "upload:".
    """
    labels = changes.for_each(label, len(images), "labels")
    uploads = await _read(images)
    encoded = await service.encode(uploads)
    if keep_names:
        encoded = encoded.uploaded_as([upload.name for upload in uploads])
    taught = await service.change(partial(changes.learn, encoded, labels, expected))
    pairs = zip(taught.ids.tolist(), taught.outcomes, strict=True)
    return [schemas.Learned(id=sample, outcome=outcome) for sample, outcome in pairs]


@_changing.post("/relabel")
async def relabel(service: Served, body: schemas.Relabelling) -> schemas.Changed:
    """Give the samples in the `body` another label, old or new."""
    return await _change(service, partial(changes.relabel, body))


@_changing.post("/confirm")
async def confirm(service: Served, body: schemas.Confirming) -> schemas.Changed:
    """Keep the samples in the `body` out of the suspects, for as long as they keep their labels."""
    return await _change(service, partial(changes.confirm, body))


@_changing.post("/rename")
async def rename(service: Served, body: schemas.Renaming) -> schemas.Changed:
    """Rename the class in the `body`, or merge it into another."""
    return await _change(service, partial(changes.rename, body))


@_changing.post("/forget")
async def forget(service: Served, body: schemas.Forgetting) -> schemas.Changed:
    """Forget the samples or the class in the `body`, and erase them."""
    return await _change(service, partial(changes.forget, body))


@_reading.get("/classes")
def classes(service: Served) -> dict[str, int]:
    """The number of samples for each label."""
    return {str(label): count for label, count in service.classifier.classes().items()}


@_reading.get("/samples", response_model=list[Sample])
def samples(
    service: Served,
    label: str | None = None,
    limit: Annotated[int, Query(ge=1, le=limits.IDS)] = 100,
    before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
) -> Response:
    """The newest samples, of any class or of that with the `label`, whose ids are `before` one."""
    classifier = service.classifier
    known = None if label is None else classifier.parse_label(label, must_exist=True)
    return _with_paths(classifier.samples(known, limit, before)[::-1])


@_reading.get("/samples/{sample}/thumbnail", response_class=Response)
async def thumbnail(
    service: Served, sample: int, side: Annotated[int, Query(ge=16, le=limits.SIDE)] = 192
) -> Response:
    """A JPEG of the `sample`, if its picture is kept or is still where it was taught from."""
    if (data := await service.thumbnail(sample, side)) is None:
        raise HTTPException(404, f"There is no picture of sample {sample}.")
    return Response(data, media_type="image/jpeg")


@_reading.get("/suspects", response_model=list[schemas.Doubted])
async def suspects(service: Served) -> Response:
    """The labels that are probably wrong, the most doubtful first."""
    return _with_paths([each._asdict() for each in (await service.review()).suspects])


@_reading.get("/strengths")
async def strengths(service: Served) -> list[schemas.Strength]:
    """How well each class is told from the others."""
    return [schemas.Strength(**each._asdict()) for each in (await service.review()).classes]


@_reading.get("/status")
def status(service: Served) -> schemas.Status:
    """The number of samples, the running accuracy, and the number of the last save."""
    score = service.classifier.score
    return schemas.Status(
        samples=len(service.classifier),
        scored=score.scored,
        accuracy=score.accuracy,
        recent_accuracy=score.recent_accuracy,
        checkpoint=service.classifier.checkpoint,
        read_only=service.classifier.read_only,
        is_stale=bool(service.problem),
    )


@_reading.get("/health")
async def health(service: Served, response: Response) -> schemas.Health:
    """Whether the server is up to date. It needs no token."""
    response.status_code = 503 if service.problem else 200
    return schemas.Health(
        status="stale" if service.problem else "ok", read_only=service.classifier.read_only
    )


@_reading.get("/metrics", response_class=Response)
def metrics(service: Served) -> Response:
    """Measures in Prometheus's text format."""
    text = prometheus_client.generate_latest(service.metrics.registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


async def _read(images: list[UploadFile]) -> list[Upload]:
    if len(images) > limits.IMAGES:
        raise HTTPException(413, f"A request takes up to {limits.IMAGES} images. Send fewer.")
    return [Upload(image.filename or "The image", await image.read()) for image in images]


def _with_paths(items: list[Any]) -> Response:
    """Return `items` as JSON. A path need not be UTF-8, and FastAPI's encoder would then fail."""
    return Response(json.dumps(items, default=vars), media_type="application/json")


async def _change(service: Service, function: Callable[[Classifier], None]) -> schemas.Changed:
    await service.change(function)
    return schemas.Changed(samples=len(service.classifier))


async def _refuse_if_read_only(service: Served) -> None:
    if service.classifier.read_only:
        raise HTTPException(403, "This server is read-only. Send changes to the one that writes.")


async def _bad_input(request: Request, error: Exception) -> Response:
    return JSONResponse(
        {"detail": str(error)}, 412 if isinstance(error, changes.OutdatedError) else 400
    )


async def _too_large(request: Request, error: Exception) -> Response:
    """Give the limit and the remedy, also where it is Starlette that refused the body."""
    detail = error.detail if isinstance(error, HTTPException) else TOO_LARGE
    return JSONResponse({"detail": detail}, 413)


async def _bad_request(request: Request, error: Any) -> Response:
    """Refuse in one sentence. FastAPI's own answer would echo the whole upload."""
    first = error.errors()[0]
    field = next((part for part in first["loc"][1:] if isinstance(part, str)), "The body")
    if field == "images":
        cause = "upload one or more files under this name; paths and URLs are not taken"
    elif first["type"] == "string_pattern_mismatch":
        cause = "a label cannot hold line breaks or other control characters"
    else:
        cause = first["msg"]
    return JSONResponse({"detail": f"{field}: {cause}. /docs describes each request."}, 422)


def _timed(app: ASGIApp, service: Service) -> ASGIApp:
    async def timed_app(scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def send_and_time(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path", "other")
                seconds = service.metrics.requests.labels(route, message["status"])
                seconds.observe(time.perf_counter() - began)
            await send(message)

        await app(scope, receive, send_and_time)

    return timed_app
