"""The command line: arguments in, exit status out. It imports nothing slow until it can answer Ctrl-C."""

import gc
import os
import sys

TYPE_CHECKING = False  # even `typing` takes long enough to be interrupted
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType
    from typing import NoReturn

_STOPPED = "Stopped. The same command goes on from the last checkpoint."
_STOPPED_STATUS = 130


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        gc.set_threshold(200_000)  # imports and tracing make millions of objects, and little garbage

        from hrpm_jax.commands import dispatch

        return dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        print(_STOPPED, file=sys.stderr)
        return _STOPPED_STATUS


def run_and_exit(arguments: Sequence[str] | None = None) -> NoReturn:
    try:
        import signal
    except KeyboardInterrupt:
        _stop_at_once()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores it
        signal.signal(signal.SIGINT, _on_interrupt)
    sys.unraisablehook = _on_unraisable
    try:
        raise SystemExit(main(arguments))
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the work is over
        gc.freeze()  # spares the interpreter a last walk over every object


def _on_interrupt(number: int, frame: FrameType | None) -> NoReturn:
    """An exception in the middle of an import can come out as another error, or abort a compiled extension."""
    while frame:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            _stop_at_once()
        frame = frame.f_back
    raise KeyboardInterrupt


def _on_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
    """Python would print an interrupt that lands in a callback of the garbage collector, and then carry on."""
    if unraisable.exc_type is KeyboardInterrupt:
        _stop_at_once()
    sys.__unraisablehook__(unraisable)


def _stop_at_once() -> NoReturn:
    """Nothing is lost by this, since files are replaced whole or not at all."""
    try:
        sys.stdout.flush()
        print(_STOPPED, file=sys.stderr, flush=True)
    finally:
        os._exit(_STOPPED_STATUS)
