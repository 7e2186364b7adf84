"""The server's log: a line for each request and for each fault, on stderr, with nothing from a request's body."""

import json
import logging
import time
import traceback
from typing import NamedTuple

from .settings import Settings

_log = logging.getLogger("tercet.requests")


class Served(NamedTuple):
    """A request that has ended."""

    id: str
    client: str
    key: int | None  # its place among the server's keys
    method: str
    path: str
    status: int
    seconds: float


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"
        fields = record.args if isinstance(record.args, dict) else {"message": super().format(record)}
        return json.dumps({"time": when, "level": record.levelname.lower(), **fields})


def configure_logs(settings: Settings) -> None:
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # no line shows them
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else text)
    for name, level in (("tercet", settings.log_level.upper()), ("uvicorn", "WARNING")):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)


def log_request(served: Served, trace_id: str | None) -> None:
    if _log.isEnabledFor(logging.INFO):
        path = served.path[:200].encode("unicode_escape").decode()  # it cannot forge a line or colour a terminal
        fields = {"id": served.id, "client": served.client, "method": served.method, "path": path}
        fields |= {"status": served.status, "ms": round(served.seconds * 1000, 1)}
        known = {name: value for name, value in (("key", served.key), ("trace", trace_id)) if value}
        line = "%(id)s %(client)s %(method)s %(path)s %(status)d %(ms).1f ms"
        _log.info(line + "".join(f" {name}=%({name})s" for name in known), fields | known)


def log_fault(request_id: str, error: Exception) -> None:
    """An exception's message may quote a prompt, so only the debug level shows it."""
    frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
    detail = f": {error}" if _log.isEnabledFor(logging.DEBUG) else ""
    _log.error("%s failed with %s%s\n%s", request_id, type(error).__name__, detail, frames)
