"""Ending on Ctrl-C and SIGTERM as the shell expects, whatever the libraries in between make of them."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

NAMES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM"}
Handlers = dict[signal.Signals, Any]


def current_handlers() -> Handlers:
    """Those that this thread may replace: only the main thread can, and only if Python installed them."""
    if threading.current_thread() is not threading.main_thread():
        return {}
    return {number: handler for number in NAMES if (handler := signal.getsignal(number)) is not None}


def install(handlers: Handlers) -> None:
    for number, handler in handlers.items():
        signal.signal(number, handler)


def announce(number: signal.Signals) -> int:
    """Say that a signal ends the work. Returns the exit status that stands for it."""
    print(f"vptorch: stopped by {NAMES[number]}", file=sys.stderr)
    return 128 + number


@contextmanager
def stoppable() -> Iterator[None]:
    """A signal that would kill the process exits with its status, and a handler's exception comes out unchanged.

    On its way, Lightning would turn a `KeyboardInterrupt` into exit status 1, and Numba into a `SystemError`.
    """
    handlers = current_handlers()
    raised: list[BaseException] = []

    def handle(number: signal.Signals, frame: Any) -> None:
        try:
            if handlers[number] is signal.SIG_DFL:
                sys.exit(announce(number))
            handlers[number](number, frame)
        except BaseException as exception:
            raised.append(exception)
            raise

    install({number: handle for number, handler in handlers.items() if handler is not signal.SIG_IGN})
    try:
        yield
    finally:
        install(handlers)
        if raised:
            raise raised[0] from None
