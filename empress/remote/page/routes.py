"""The page as one document, and the one route that only it needs: a picture of a slice."""

import base64
import hashlib
import importlib.resources
from typing import TYPE_CHECKING

import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from empress.remote.door import HEADERS, Reply
from empress.remote.page import picture

if TYPE_CHECKING:
    from empress.remote.service import Service

_SCRIPTS = ("server.js", "drawing.js", "page.js")


def routes(service: "Service") -> list[Route]:
    document, policy = _document()
    headers = HEADERS | {"content-security-policy": policy, "referrer-policy": "no-referrer"}

    async def root(request: Request) -> HTMLResponse:
        """It holds no data. A browser shows it even as a refusal, and it asks for the token."""
        if service.door.has_token(request):
            return HTMLResponse(document, headers=headers)
        return HTMLResponse(document, 401, headers | {"www-authenticate": "Bearer"})

    async def slice_(request: Request) -> Reply:
        asked = msgspec.json.decode(await service.door.body(request), type=picture.Plane)
        drawn = await service.in_thread(lambda: picture.draw(service.shelf, asked), premium=False)
        return Reply("application/json", [msgspec.json.encode(drawn)])

    return [Route("/", root), Route("/v1/slice", service.door.guarded(slice_), methods=["POST"])]


def _document() -> tuple[str, str]:
    """The HTML, and the policy that lets nothing run in it but its own script and style."""

    def text(name: str) -> str:
        return (importlib.resources.files(__package__) / name).read_text("utf-8")

    def allowed(source: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

    style, script = text("page.css"), "\n".join(map(text, _SCRIPTS))
    document = text("page.html").replace("/* style */", style).replace("/* script */", script)
    return document, (
        f"default-src 'none'; script-src {allowed(script)}; style-src {allowed(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
