"""Starts the server, in the order that gets it ready soonest and finds mistakes earliest."""

import errno
import gc
import os
import resource
import signal
import socket
import sys
from contextlib import suppress

from ..errors import StartupError
from ..link.child import EngineChild
from ..settings import Settings


def run_server(settings: Settings) -> None:
    """Returns after SIGTERM or Ctrl+C. Raises StartupError or CheckpointError."""
    for number in (signal.SIGINT, signal.SIGTERM):
        # Until the server is up there is nothing to drain, and a download's threads cannot be interrupted.
        signal.signal(number, lambda number, _: os._exit(128 + number))
    _allow_many_connections()
    sys.setswitchinterval(0.0002)  # beside a busy thread, the event loop waits this long for each socket that it reads
    gc.set_threshold(50_000)  # or most of the time that a large body takes to read would go to collections
    with _reserve_port(settings.host, settings.port) as listener:
        child = EngineChild()
        try:
            from .draining import serve  # FastAPI loads here while the child loads torch

            serve(settings, listener, child)
        finally:
            child.kill()


def _reserve_port(host: str, port: int) -> socket.socket:
    """Bound, so that no other server can take it, and not listening until the models are loaded."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # over what a server that just ended left behind
        listener.bind((host, port))
        if sys.platform == "linux":  # it lets a second server bind too, unless the first has listened
            listener.listen()
            listener.shutdown(socket.SHUT_RD)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"Port {port} is in use: stop what is using it, or choose another with --port."
            ) from None
        reason = f"Cannot listen on {host} port {port} ({error.strerror})"
        raise StartupError(f"{reason}: choose another --host or --port.") from None
    return listener


def _allow_many_connections() -> None:
    """The usual soft limit of 1,024 open files is below the length of the queue."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS refuses its own hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
