"""Plain words for the exceptions that a learner's code raises."""

import re
import textwrap
import traceback
from types import FrameType

from ..._hooks.compiler import message_of, place_of
from ..._hooks.guard import ApiMoved
from .kernel_errors import IN_A_KERNEL
from .known_errors import ANYWHERE, IN_THE_LAUNCHER
from .report import Finding
from .statements import statement_at
from .trace import SourceLine, TooManyAccesses, learners_line

NOT_WRITTEN, INTERPRETER_LIMIT = "not-attempted", "interpreter-limit"
API_MOVED = "api-moved"

_NEEDS_GPU = re.compile(
    r"not supported in interpreter|0 active drivers|not compiled with CUDA|Expected a cuda device"
    r"|No CUDA GPUs|no NVIDIA driver|'(Interpreter|StandIn)\w+' object has no attribute"
    r"|dummy base class|without ATen_cuda|Cannot access accelerator|from the 'CUDA' backend"
    r"|CUDA driver version is insufficient|not linked with support for cuda"
)
_INTERPRETER = re.compile(r"^numpy\b|^(triton\.runtime|ffn_tutorial\._hooks)\.interpreter\b")


def _chain(error: BaseException) -> list[BaseException]:
    """The error and the ones that it wraps, outermost first."""
    return [error, *(_chain(error.__cause__) if error.__cause__ else [])]


def _line_that_did_not_compile(chain: list[BaseException]) -> str:
    """Each compile error carries a function's source and a place in it, callers first."""
    import triton.language as tl

    line = ""
    for link in chain:
        if place := place_of(link):
            source, number = place
            if line and hasattr(tl, source.removeprefix("def ").partition("(")[0]):
                break  # from here on it is Triton's own code, such as tl.zeros
            line = statement_at(source.splitlines(keepends=True), number)[1]
    return line


def explain_error(error: BaseException) -> Finding:
    chain = _chain(error)
    root = chain[-1]
    if isinstance(root, ApiMoved):
        return Finding(API_MOVED, str(root))
    frames = [entry for link in chain for entry in traceback.walk_tb(link.__traceback__)]
    lines = [learners_line(*entry) for entry in frames]
    if isinstance(root, NotImplementedError) and lines and lines[-1] is not None:
        return Finding(NOT_WRITTEN, "Replace `raise NotImplementedError` with your code.")

    # Inside a function of the package, the learner's line is the one that called it.
    theirs = [
        line
        for line, (frame, _) in zip(lines, frames, strict=True)
        if line and not frame.f_globals.get("__name__", "").startswith("ffn_tutorial.")
    ]
    line = str(theirs[-1]) if theirs else ""
    line = _line_that_did_not_compile(chain) or line
    evidence = f"{type(root).__name__}: {message_of(root)}".strip()[:600]

    if _NEEDS_GPU.search(evidence):
        sentence = "This code uses something that needs a GPU. That is no mistake of yours."
        return Finding(INTERPRETER_LIMIT, sentence, line=line, evidence=evidence)
    if isinstance(root, TooManyAccesses):
        return Finding("timeout", str(root), line=line)
    in_a_kernel = any(type(link).__module__.startswith("triton.") for link in chain)
    for known in (*(IN_A_KERNEL if in_a_kernel else IN_THE_LAUNCHER), *ANYWHERE):
        if explanation := known.sentence_for(evidence, line):
            return Finding(known.cause, explanation, known.hint, line, evidence)
    if in_a_kernel and frames and _is_the_interpreters_own(root, frames[-1][0]):
        sentence = "Triton's interpreter broke down on this code, which may well be right."
        return Finding(INTERPRETER_LIMIT, sentence, line=line, evidence=evidence)
    sentence = _what_was_raised(root, in_a_kernel, theirs[-1] if theirs else None)
    return Finding("error", sentence, "Call it on this input in a cell of its own.", line, evidence)


def _is_the_interpreters_own(error: BaseException, innermost: FrameType) -> bool:
    """Not an error of the language, which the compiler shares, nor an assertion of the kernel's."""
    module = innermost.f_globals.get("__name__", "")
    return not isinstance(error, AssertionError) and bool(_INTERPRETER.search(module))


def _what_was_raised(error: BaseException, in_a_kernel: bool, line: SourceLine | None) -> str:
    subject = "Your kernel" if in_a_kernel else "Your code"
    place = f" on line {line.number}" if line and not in_a_kernel else ""
    message = message_of(error).strip().partition("\n")[0]
    if message:
        message = textwrap.shorten(message, 200, placeholder=" ...").removesuffix(".")
        return f"{subject} raised {type(error).__name__}{place}: {message}."
    if isinstance(error, AssertionError):
        return f"{subject} stopped at an assertion{place} that is false for this input."
    return f"{subject} raised {type(error).__name__}{place}, with no message."
