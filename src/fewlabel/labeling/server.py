"""Serve the app to this computer's browser, and to nobody else."""

import errno
import json
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fewlabel.errors import FewlabelError
from fewlabel.labeling.pictures import Pictures
from fewlabel.labeling.session import Json, Session

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    # The report has its style and pictures inline. No script may be.
    "content-security-policy": "default-src 'self'; img-src 'self' data:; "
    "style-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def open_port(port: int) -> socket.socket:
    """Listen on this port of the loopback interface, or for 0, on any that is free."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        why = "another program uses it" if error.errno == errno.EADDRINUSE else error.strerror
        raise FewlabelError(f"Cannot use port {port}: {why}. Leave out --port.") from error
    # Or each answer's body would wait 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serve(session: Session, pictures: Pictures, listener: socket.socket) -> Iterator[str]:
    """Serve the app from a thread, and yield its address, which holds a secret token."""
    token, port = secrets.token_urlsafe(16), listener.getsockname()[1]
    app = Starlette(
        routes=[Mount(f"/{token}", routes=_list_routes(session, pictures))],
        exception_handlers=dict.fromkeys((ValueError, KeyError, TypeError, OSError), _explain),
    )
    config = uvicorn.Config(
        _Guard(app, token, port), log_config=None, access_log=False, lifespan="off", ws="none"
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{_LOOPBACK}:{port}/{token}/"
    finally:
        server.should_exit = True
        thread.join()


def _list_routes(session: Session, pictures: Pictures) -> list[Route | Mount]:
    def answer(method: Callable[[Json], Json]) -> Callable[[Request], Any]:
        async def respond(request: Request) -> Response:
            found = await run_in_threadpool(method, {**await request.json()})
            # As ASCII, since a file's name need not be valid Unicode.
            return Response(json.dumps(found), media_type="application/json")

        return respond

    def send_picture(request: Request) -> Response:
        image, query = session.check_image(request.path_params["image"]), request.query_params
        usual = pictures.describe()
        low, high = (float(query.get(end, usual[end])) for end in ("low", "high"))
        bands = [int(band) for band in query.get("bands", "").split(",") if band]
        content, kind = pictures.render(image, int(query.get("side", 0)), (low, high), bands)
        return Response(content, media_type=kind, headers={"cache-control": "private, max-age=600"})

    def send_report(request: Request) -> Response:
        if not (session.training and session.training.report):
            raise FewlabelError("There is no report yet.")
        return Response(session.training.report.read_bytes(), media_type="text/html")

    return [
        Route("/state", answer(lambda request: session.describe()), methods=["POST"]),
        Route("/display", answer(lambda request: pictures.describe()), methods=["POST"]),
        Route("/screen", answer(session.select), methods=["POST"]),
        Route("/action", answer(session.act), methods=["POST"]),
        Route("/image/{image:int}", send_picture),
        Route("/report", send_report),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, OSError):
        return PlainTextResponse(
            f"Nothing was changed, since the table cannot be read or written: {error.strerror}. "
            "Free some space, or close it in other programs, and try again.",
            507,
        )
    if isinstance(error, FewlabelError):
        return PlainTextResponse(str(error).encode(errors="backslashreplace"), 409)
    return PlainTextResponse(f"The request is not valid: {error!r}", 400)


class _Guard:
    """Refuses requests without the token, for another host, or from another site's page."""

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token.encode()
        self._hosts = {f"{name}:{port}" for name in (_LOOPBACK, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        host, token = headers.get("host"), scope["path"].removeprefix("/").partition("/")[0]
        allowed = (
            host in self._hosts
            and headers.get("origin") in (None, f"http://{host}")
            and secrets.compare_digest(token.encode(errors="replace"), self._token)
        )
        refusal = PlainTextResponse("Open the address that fewlabel label printed.", 403)
        await (self._app if allowed else refusal)(scope, receive, send_with_headers)
