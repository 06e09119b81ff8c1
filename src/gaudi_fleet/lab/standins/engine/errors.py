"""Builds the fake vLLM server's error replies, in vLLM's format."""

from __future__ import annotations

from typing import Any

TYPES = {400: "BadRequestError", 404: "NotFoundError", 500: "InternalServerError"}


class ApiError(Exception):
    def __init__(self, message: str, param: str | None = None, status: int = 400, kind: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body: dict[str, Any] = {
            "error": {"message": message, "type": kind or TYPES[status], "param": param, "code": status}
        }


def invalid(message: str, param: str | None) -> ApiError:
    """Return the error for a request that fails vLLM's schema, which is checked before the engine sees it."""
    return ApiError(f"1 validation error:\n  {message}", param, kind="Bad Request")


def engine_dead() -> ApiError:
    return ApiError("EngineCore encountered an issue. See stack trace (above) for the root cause.", status=500)
