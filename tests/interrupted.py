"""Run by test_resuming.py: `hrpm ...`, cut short at a file's nth write or after a learner's nth stretch of updates."""

import errno
import itertools
import os
import signal
import sys

from hrpm_jax.cli import main
from hrpm_jax.workflows import loop

how, count, *words = sys.argv[1:]
calls = itertools.count(1)


def cut_short(function):
    def wrapped(*arguments):
        if next(calls) == int(count):
            if how != "ctrl-c":
                os.ftruncate(arguments[0], 100)
            if how == "full":
                raise OSError(errno.ENOSPC, "No space left on device")
            signal.raise_signal(signal.SIGKILL if how == "kill" else signal.SIGINT)
        return function(*arguments)

    return wrapped


signal.signal(signal.SIGINT, signal.default_int_handler)
if how == "ctrl-c":
    loop._record = cut_short(loop._record)
else:
    os.fsync = cut_short(os.fsync)
sys.exit(main(words))
