"""Processes that run a learner's code, so that a crash or a bad address cannot hurt the notebook.

One interprets, and sees no GPU. Another compiles and runs on the GPU, and a third compiles for a
GPU that is absent. Each is kept between checks, and replaced after anything that may have damaged it.
"""

import atexit
import contextlib
import contextvars
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from ..._display.waiting import working
from ..._hooks.custom_ops import let_ops_launch_interpreted_kernels
from ..._hooks.guard import ApiMoved
from ..._hooks.imitation import imitate_if_asked
from ..._hooks.turing import use_tensor_cores, uses_tensor_cores
from ..._machine.keeper import kept
from .absent_gpu import pretend_there_is_a_gpu
from .errors import API_MOVED
from .origins import UsersImports
from .overrun import overran, watching_the_time
from .report import Finding
from .shipping import Parcel, Unshippable, pack, unpack
from .state import restoring_state

SECONDS_TO_START = 300
SECONDS_TO_INTERPRET = 60.0
_SECONDS_TO_SAY_WHERE = 2.0  # for a worker that is out of time
CANNOT_SEND, _BROKEN, _OVERRAN = "cannot-send", "broken", "overran"


class WorkerLost(Exception):
    """The code crashed its process or ran out of time. The message says which, and where."""

    def __init__(self, finding: Finding) -> None:
        rows = {"Your line": finding.line, "Your code printed": finding.printed}
        details = "".join(f"\n  {label}: {text}" for label, text in rows.items() if text)
        super().__init__(finding.sentence + details)
        self.finding, self.cause = finding, finding.cause


class CannotSend(WorkerLost):
    """The code holds something that cannot be carried to the worker, such as an open file."""


class _Forked:
    """As much of subprocess.Popen as a worker needs, for a copy of this process."""

    def __init__(self, variables: dict[str, str], descriptor: int) -> None:
        def run() -> None:
            os.environ.update(variables)
            serve(descriptor)

        self._process = multiprocessing.get_context("fork").Process(target=run)
        self._process.start()
        self.terminate = self._process.kill  # the grader's keeper ends whatever it started

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self) -> int:
        self._process.join()
        return self._process.exitcode or 0


class Worker:
    def __init__(self, interpret: bool, sees_gpu: bool, task: str = "working") -> None:
        """task: what a sign says while it works."""
        self._task = task
        self._variables = {"TRITON_INTERPRET": str(int(interpret)), "TRITON_DEFAULT_FP_FUSION": "1"}
        if not sees_gpu:
            self._variables |= {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
        self._process: subprocess.Popen[bytes] | _Forked | None = None
        self._ready = False
        atexit.register(self.stop)

    def fork(self) -> None:
        """Start without loading torch again. Only for a process with no threads, Triton or CUDA."""
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = _Forked(self._variables, theirs.fileno())
        theirs.close()

    def start(self) -> None:
        if self._process is not None and self._process.poll() is None:
            return
        self._pipe, theirs = multiprocessing.Pipe()
        code = (  # this copy of the package, whatever other is installed, and nothing beside it
            f"import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r}); "
            "import ffn_tutorial; sys.path.append(sys.path.pop(0)); "
            f"from {__name__} import serve; serve({theirs.fileno()})"
        )
        self._process = subprocess.Popen(
            kept([sys.executable, "-P", "-c", code]),
            env=os.environ | self._variables | {"OMP_NUM_THREADS": "1"},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        theirs.close()
        self._ready = False

    def stop(self) -> None:
        process, self._process = self._process, None  # first, in case this is interrupted
        if process is not None:
            process.terminate()
            process.wait()
            self._pipe.close()

    def call(self, job: Callable[..., Any], *args: Any, seconds: float) -> Any:
        """Return `job(device, *args)`, run in the worker."""
        try:
            parcel = pack((job, args))
        except ApiMoved as error:
            raise CannotSend(Finding(API_MOVED, str(error))) from error
        except Unshippable as error:
            raise CannotSend(Finding(CANNOT_SEND, str(error))) from error.__cause__
        self.start()
        try:
            if not self._ready:
                with working("loading torch and Triton"):
                    self._ready = self._receive(SECONDS_TO_START)
            with working(self._task):
                self._pipe.send((parcel, uses_tensor_cores(), seconds))
                return self._receive(seconds)
        except BaseException:  # an interrupt too: the answer to this job must not meet the next
            self.stop()
            raise

    def _receive(self, seconds: float) -> Any:
        assert self._process is not None
        if not self._pipe.poll(seconds + _SECONDS_TO_SAY_WHERE):
            raise WorkerLost(overran(seconds))
        try:
            failure, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            code = self._process.wait()
            how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            sentence = f"It crashed the process that ran it ({how})."
            raise WorkerLost(Finding("crash", sentence)) from None
        if failure == _OVERRAN:
            raise WorkerLost(value)
        if failure == CANNOT_SEND:
            sentence, reason = value
            raise CannotSend(Finding(CANNOT_SEND, sentence)) from RuntimeError(reason)
        if failure:
            raise RuntimeError(value)
        return value


INTERPRETER = Worker(interpret=True, sees_gpu=False, task="running in Triton's interpreter")
GPU = Worker(interpret=False, sees_gpu=True, task="compiling, and running on the GPU")
COMPILER = Worker(interpret=False, sees_gpu=False, task="compiling")  # and it runs nothing


def start_workers(device: torch.device) -> None:
    INTERPRETER.start()
    (GPU if device.type == "cuda" else COMPILER).start()


def _scratch_memory(size: int, alignment: int, stream: int | None) -> torch.Tensor:
    return torch.zeros(size, dtype=torch.int8, device="cuda")


def _prepare() -> torch.device:
    import triton

    from ...kernels.common.checks import INTERPRETED

    if INTERPRETED.value:
        from ..._hooks.interpreter import stand_in_for_gpu

        stand_in_for_gpu()
        let_ops_launch_interpreted_kernels()
    elif torch.cuda.is_available():
        imitate_if_asked()
        triton.set_allocator(_scratch_memory)  # one that the user set up beforehand does not travel
        return torch.device("cuda")
    pretend_there_is_a_gpu()
    return torch.device("cpu")


def _run(parcel: Parcel, device: torch.device, imports: UsersImports) -> Any:
    with imports.up_to_date():
        job, args = unpack(parcel)  # what an import does to the process is meant to last
        with restoring_state():
            return contextvars.copy_context().run(job, device, *args)


def serve(descriptor: int) -> None:
    """A worker's main loop. Each reply is a pair: what went wrong, if anything, and the result."""
    pipe = Connection(descriptor)
    try:
        device = _prepare()
        pipe.send((None, True))
    except Exception:
        pipe.send((_BROKEN, f"The checker could not start:\n{traceback.format_exc()}"))
        return
    imports = UsersImports()
    with contextlib.suppress(EOFError):
        while True:
            parcel, with_tensor_cores, seconds = pipe.recv()
            try:
                use_tensor_cores(with_tensor_cores)  # a T4's, as in the process that asks
                with watching_the_time(seconds, lambda finding: pipe.send((_OVERRAN, finding))):
                    result = _run(parcel, device, imports)
                pipe.send((None, result))
            except Unshippable as error:
                pipe.send((CANNOT_SEND, (str(error), repr(error.__cause__))))
            except Exception:
                pipe.send((_BROKEN, f"The checker itself failed:\n{traceback.format_exc()}"))
