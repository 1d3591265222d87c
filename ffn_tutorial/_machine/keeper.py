"""Making sure that a child process, and all that it starts, ends with its parent.

A keeper is a process between the two that runs none of the child's code, so it still acts when the
parent is killed outright and the child is stuck in C. Send it SIGTERM to end the child. Start it in
a session of its own, or a signal to the parent's process group would end it too.

Run as a script, this file needs only the standard library: _keeper.py PARENT_PID COMMAND...
"""

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

_PR_SET_CHILD_SUBREAPER = 36


def kept(command: Sequence[str]) -> list[str]:
    """The command line that runs `command` under a keeper, for this process to start."""
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), *command]


def fork_kept(parent_lives: Callable[[], bool]) -> None:
    """Fork, and return only in the child. This process becomes its keeper."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans become our children
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    if child := os.fork():
        code = _watch(child, parent_lives)
        _end_descendants()
        _exit_with(code)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _watch(child: int, parent_lives: Callable[[], bool]) -> int:
    """Wait until the child ends or has to, and return its exit code."""
    while parent_lives():
        received = signal.sigtimedwait([signal.SIGCHLD, signal.SIGTERM], 0.2)
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if received and received.si_signo == signal.SIGTERM:
            break
    return -signal.SIGKILL


def _children() -> Iterator[int]:
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # it has just ended
            parent = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1]
            if int(parent) == os.getpid():
                yield int(pid)


def _end_descendants() -> None:
    """A generation at a time: each one's death hands us the next."""
    while children := list(_children()):
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def _exit_with(code: int) -> NoReturn:
    """End as the child did, by the same signal if there was one."""
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    fork_kept(lambda: os.getppid() == int(sys.argv[1]))
    os.execvp(sys.argv[2], sys.argv[2:])
