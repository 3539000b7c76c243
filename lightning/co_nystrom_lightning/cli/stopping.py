"""SIGTERM, which ends a command wherever it is. Files are replaced atomically, so a run resumes."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STATUS = 128 + signal.SIGTERM


@contextmanager
def stopped_by_sigterm() -> Iterator[None]:
    """Turns SIGTERM into `SystemExit(143)`, whatever the code that it interrupts makes of that."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    stopped = False

    def stop(*_: object) -> None:
        nonlocal stopped
        if stopped:
            os._exit(_STATUS)
        stopped = True
        sys.unraisablehook = stop  # A finalizer or a callback from C would swallow the exception.
        raise SystemExit(_STATUS)

    hook, handler = sys.unraisablehook, signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        sys.unraisablehook = hook
        if stopped:  # An import, or a process that was stopped too, may have raised something else.
            raise SystemExit(_STATUS) from None
