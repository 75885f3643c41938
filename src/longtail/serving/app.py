"""The server's routes, and its token."""

import hmac
import json
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from anyio import CapacityLimiter, to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from longtail.data.keys import BadValue
from longtail.kernels.threads import get_num_threads
from longtail.serving import describing
from longtail.serving.following import Follower, Version
from longtail.serving.monitoring import Monitor
from longtail.serving.requests import Refusal, parse, table_of
from longtail.training.scoring import scored

# A few milliseconds of work. Threads fight for the GIL, so they get only what would stall other requests.
_INLINE_BYTES = 256 << 10

Handler = Callable[[Request], Awaitable[Response]]


class Options(NamedTuple):
    name: str
    token: str | None = None
    most_bytes: int = 16 << 20
    most_rows: int = 100_000


def make_app(follower: Follower, options: Options) -> Starlette:
    api = _Api(follower, options)
    models = ("/v1/models/{name}", "/v1/models/{name}/versions/{version}")
    routes = [
        *(Route(f"{path}:predict", api.predict, methods=["POST"]) for path in models),
        *(Route(f"{path}/metadata", api.guarded(api.metadata)) for path in models),
        *(Route(path, api.guarded(api.status)) for path in models),
        *(Route(path, api.guarded(api.metrics)) for path in ("/metrics", "/monitoring/prometheus/metrics")),
        *(Route(path, api.guarded(api.page)) for path in ("/", "/docs")),
        Route("/openapi.json", api.guarded(api.openapi)),
        Route("/health", api.health),
    ]
    return Starlette(
        routes=routes, exception_handlers=dict.fromkeys([Refusal, HTTPException, Exception], _refuse)
    )


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": f"{error.detail}. See /docs."}, error.status_code, dict(error.headers or {}))
    if not isinstance(error, Refusal):
        return _json({"error": "The server failed. Its log has the cause."}, 500)
    headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
    return _json({"error": str(error)[:2000]}, error.status, headers)


class _Api:
    def __init__(self, follower: Follower, options: Options) -> None:
        self._follower, self._options, self._monitor = follower, options, Monitor(follower)
        self._workers = CapacityLimiter(get_num_threads())  # More would only hold more parsed requests.

    def guarded(self, handler: Handler) -> Handler:
        async def checking(request: Request) -> Response:
            self._admit(request)
            return await handler(request)

        return checking

    async def predict(self, request: Request) -> Response:
        start, status, rows = time.perf_counter(), 500, 0
        try:
            self._admit(request)
            body = await self._body(request)
            if len(body) <= _INLINE_BYTES:
                response, rows = self._answer(request, body)
            else:
                response, rows = await to_thread.run_sync(self._answer, request, body, limiter=self._workers)
            status = 200
            return response
        except Refusal as refusal:
            status = refusal.status
            raise
        finally:
            self._monitor.count(status, rows, time.perf_counter() - start)

    async def status(self, request: Request) -> Response:
        version, problem = self._named(request, self._follower.latest), self._follower.problem
        status = {
            "error_code": "OK",
            "error_message": problem and f"A newer version cannot be used: {problem}",
        }
        return _json(
            {
                "model_version_status": [
                    {"version": str(version.number), "state": "AVAILABLE", "status": status}
                ]
            }
        )

    async def metadata(self, request: Request) -> Response:
        version = self._named(request, self._follower.latest)
        return _json(describing.metadata(self._options.name, version.number, version.model.schema))

    async def metrics(self, request: Request) -> Response:
        return Response(self._monitor.text(), media_type="text/plain; version=0.0.4")

    async def openapi(self, request: Request) -> Response:
        return _json(describing.openapi(*self._described()))

    async def page(self, request: Request) -> Response:
        return HTMLResponse(describing.page(*self._described(), str(request.base_url).rstrip("/")))

    async def health(self, request: Request) -> Response:
        return _json({"status": "ok"})

    def _described(self) -> tuple[str, Any, bool]:
        return self._options.name, self._follower.latest.model.schema, bool(self._options.token)

    def _admit(self, request: Request) -> None:
        if token := self._options.token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if not (
                scheme.lower() == "bearer"
                and hmac.compare_digest(given.strip().encode("latin-1"), token.encode())
            ):
                raise Refusal(401, "Send the server's token in the header 'Authorization: Bearer TOKEN'.")

    def _named(self, request: Request, version: Version) -> Version:
        name, number = request.path_params["name"], request.path_params.get("version")
        if name.endswith(":predict"):
            raise Refusal(405, "Predict with POST.")
        if name != self._options.name:
            raise Refusal(404, f"There is no model {name!r}. This server has {self._options.name!r}.")
        if number not in (None, str(version.number)):
            raise Refusal(404, f"Version {number} is not in use. The one that is, is {version.number}.")
        return version

    async def _body(self, request: Request) -> bytes:
        most, parts, size = self._options.most_bytes, [], 0
        if request.headers.get("content-encoding", "identity") != "identity":
            raise Refusal(415, "Send the body without a Content-Encoding.")
        try:
            if (size := int(request.headers.get("content-length", 0))) <= most:
                size = 0
                async for part in request.stream():
                    if (size := size + len(part)) > most:
                        break
                    parts.append(part)
        except ClientDisconnect:
            raise Refusal(400, "The body was cut off.") from None
        if size > most:
            raise Refusal(413, f"The body is larger than the limit of {most:,} bytes (--max-body).")
        return b"".join(parts)

    def _answer(self, request: Request, body: bytes) -> tuple[Response, int]:
        self._named(request, self._follower.latest)
        query = parse(body)
        with self._follower.current() as version:
            model = self._named(request, version).model
            try:
                scores = scored(model, table_of(query, model.schema, self._options.most_rows)).scores
            except BadValue as fault:
                raise Refusal(400, f"{query.place(fault)}: {fault}.") from None
            except RecursionError:
                raise Refusal(400, f"{query.form!r} is nested too deeply.") from None
        answer = {
            "predictions" if query.form == "instances" else "outputs": model.predictions(scores).tolist()
        }
        return _json(answer, headers={"Longtail-Model-Version": str(version.number)}), len(scores)
