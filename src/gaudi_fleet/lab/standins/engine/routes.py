"""Routes the fake vLLM server's HTTP requests to their handlers, and checks the API key where real vLLM does."""

from __future__ import annotations

import itertools
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from . import embeddings, messages, prompts, scoring, tokenizer, wrappers
from .core import Core
from .errors import ApiError, engine_dead, invalid
from .event_log import Records
from .generation import Generation
from .web import Request, Response, document

GUARDED = ("/v1", "/v2", "/inference")  # As in vLLM, /invocations needs no key.
ON_TOP_OF_CHAT = {
    "/v1/messages": messages.respond,
    "/v1/responses": wrappers.responses,
    "/v1/chat/completions/batch": wrappers.batch,
}
GENERATING = ("/v1/chat/completions", "/v1/completions", "/v1/messages/count_tokens", *ON_TOP_OF_CHAT)
_SCORING = {
    "/pooling": embeddings.pool,
    **dict.fromkeys(("/score", "/v1/score"), scoring.score),
    **dict.fromkeys(("/rerank", "/v1/rerank", "/v2/rerank"), scoring.rerank),
}
# These are the routes of the models that generate no text, by task. An embedding model can score too.
# The first route of each task also answers /invocations.
POOLING = {
    "embed": {"/v1/embeddings": embeddings.respond, **_SCORING},
    "classify": {"/classify": scoring.classify, **_SCORING},
}


class Routes:
    def __init__(self, core: Core) -> None:
        self.core, self.records = core, Records(core)
        self._traffic = itertools.count(1)
        self.pages: dict[str, Callable[[], Response]] = {
            "/health": self._health,
            "/ping": self._health,
            "/version": lambda: document({"version": core.launch.version}),
            "/load": lambda: document({"server_load": 0}),  # as it is without --enable-server-load-tracking
            "/metrics": lambda: Response(core.metrics(), "text/plain; version=1.0.0; charset=utf-8"),
            "/v1/models": self._models,
            "/openapi.json": self._openapi,
            "/standin": lambda: document({"argv": sys.argv, "env": dict(os.environ), "fixes": core.launch.fixes or []}),
        }
        self.posts = ["/tokenize", "/detokenize", "/invocations", *POOLING.get(core.launch.task, GENERATING)]

    async def answer(self, request: Request) -> Response:
        self.core.refresh()
        self.records.request(request.headers.get("x-request-id"))
        keys, path = self.core.launch.api_keys, request.path
        offered = request.headers.get("authorization")
        if keys and path.startswith(GUARDED) and offered not in [f"Bearer {key}" for key in keys]:
            return document({"error": "Unauthorized"}, 401)
        if path in self.pages and (request.method == "GET" or path == "/ping"):
            return self.pages[path]()
        if path not in self.posts or request.method != "POST":
            known = path in self.pages or path in self.posts
            return document({"detail": "Method Not Allowed" if known else "Not Found"}, 405 if known else 404)
        try:
            return await self._post(request)
        except ApiError as error:
            said = error.body["error"]
            # A request that fails the schema never reaches the handler that speaks Anthropic's dialect.
            if path.startswith("/v1/messages") and said["type"] != "Bad Request":
                translated = {"type": said["type"], "message": said["message"]}
                return document({"type": "error", "error": translated}, error.status)
            return document(error.body, error.status)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return document(invalid(f"{type(error).__name__}: {error}", "body").body, 400)

    async def _post(self, request: Request) -> Response:
        core, body = self.core, json.loads(request.body)
        # An answer names the first served name, whichever name was asked for.
        any_name = os.environ.get("VLLM_SKIP_MODEL_NAME_VALIDATION", "0").strip().lower() in ("1", "true")
        if not any_name and body.get("model") not in (None, "", *core.names):
            raise ApiError(f"The model `{body['model']}` does not exist.", "model", 404)
        if request.path == "/detokenize":
            return document({"prompt": "".join(map(tokenizer.piece, prompts.required(body, "tokens")))})
        if request.path == "/tokenize":
            pieces = (prompts.chat if "messages" in body else prompts.raw)(core, body).tokens
            counted = {"count": len(pieces), "max_model_len": core.listed_context, "tokens": tokenizer.numbers(pieces)}
            return document({**counted, "token_strs": pieces if body.get("return_token_strs") else None})
        if request.path == "/v1/messages/count_tokens":
            return messages.count_tokens(core, body)
        if core.closed or core.dead:
            raise engine_dead()
        is_probe = request.headers.get("user-agent") == "gaudi-fleet-probe"
        if "fail-under-traffic" in core.faults and not is_probe and next(self._traffic) % 5 == 0:
            raise ApiError("Internal server error", status=500)
        if routes := POOLING.get(core.launch.task):
            return await routes.get(request.path, next(iter(routes.values())))(core, body, request.abandoned)
        if request.path in ON_TOP_OF_CHAT:
            return await ON_TOP_OF_CHAT[request.path](core, body, request.abandoned)
        chat = "messages" in body if request.path == "/invocations" else request.path == "/v1/chat/completions"
        return await Generation(core, body, chat=chat).respond(request.abandoned)

    def _health(self) -> Response:
        return Response(status=503 if self.core.dead else 200)

    def _models(self) -> Response:
        core, created = self.core, int(self.core.started)
        permission: dict[str, Any] = {"id": "modelperm-standin", "object": "model_permission", "created": created}
        permission |= dict.fromkeys(("allow_sampling", "allow_logprobs", "allow_view"), True)
        permission |= dict.fromkeys(("allow_create_engine", "allow_search_indices", "allow_fine_tuning"), False)
        permission |= {"organization": "*", "group": None, "is_blocking": False}
        card = {"object": "model", "created": created, "owned_by": "vllm", "root": core.launch.model, "parent": None}
        card |= {"max_model_len": core.listed_context}
        data = [{"id": name, **card, "permission": [permission]} for name in core.names]
        return document({"object": "list", "data": data})

    def _openapi(self) -> Response:
        paths: dict[str, Any] = {path: {"get": {}} for path in self.pages if path not in ("/standin", "/openapi.json")}
        return document({"openapi": "3.1.0", "paths": paths | {path: {"post": {}} for path in self.posts}})
