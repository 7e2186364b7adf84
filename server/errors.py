"""The errors that a caller gets, in OpenAI's form."""

from typing import Any


class ApiError(Exception):
    status = 500
    type = "server_error"
    headers: dict[str, str] = {}

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message, self.param, self.code = message, param, code

    def body(self) -> dict[str, Any]:
        return {"error": {"message": self.message, "type": self.type, "param": self.param, "code": self.code}}


class BadRequest(ApiError):
    status = 400
    type = "invalid_request_error"


class Unauthorized(BadRequest):
    status = 401
    headers = {"WWW-Authenticate": "Bearer"}


class UnknownModel(BadRequest):
    status = 404


class TooSlow(BadRequest):
    status = 408
    headers = {"Connection": "close"}


class TooLarge(BadRequest):
    status = 413


class Overloaded(ApiError):
    status = 429
    type = "rate_limit_error"
    headers = {"Retry-After": "1"}


class Unavailable(ApiError):
    status = 503
    headers = {"Retry-After": "5"}


class StartupError(Exception):
    """The server cannot start, or cannot start its engine again. The message is one plain sentence, with the remedy."""
