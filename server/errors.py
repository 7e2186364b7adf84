"""The errors that a caller gets, in OpenAI's form."""

from typing import Any


class ApiError(Exception):
    status = 500
    type = "server_error"

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message, self.param, self.code = message, param, code

    def body(self) -> dict[str, Any]:
        return {"error": {"message": self.message, "type": self.type, "param": self.param, "code": self.code}}


class BadRequest(ApiError):
    status = 400
    type = "invalid_request_error"


class UnknownModel(BadRequest):
    status = 404


class Unavailable(ApiError):
    status = 503


class StartupError(Exception):
    """The server cannot start. The message is one plain sentence, with the remedy."""
