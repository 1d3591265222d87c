"""Plain words for the exceptions that a learner's code raises."""

import re
import traceback

from .report import Finding
from .trace import learners_line

NOT_WRITTEN, INTERPRETER_LIMIT = "not-attempted", "interpreter-limit"

_NEEDS_GPU = re.compile(
    r"not supported in interpreter|0 active drivers|not compiled with CUDA|Expected a cuda device"
    r"|No CUDA GPUs|no NVIDIA driver|'InterpreterBuilder' object has no attribute"
)

# (pattern in "ExceptionType: message", cause, sentence, hint). The first match wins.
_KNOWN = [
    (
        r"power of 2|power of two",
        "block-not-power-of-2",
        "A block's size is not a power of two, and Triton allows no other.",
        "Round the block up, then mask the lanes that you do not need.",
    ),
    (
        r"arange's arguments must be|must have type `constexpr|Shape element \d+ must",
        "size-not-constexpr",
        "A block's size is a run-time value, but Triton must know it when it compiles.",
        "Which annotation in the kernel's signature marks a value as known at compile time?",
    ),
    (
        r"exceeds triton maximum tensor numel|numel.*exceeds",
        "block-too-large",
        "A block has more elements than Triton allows (2**20).",
        "Walk through the data in a loop, one fixed-size block at a time.",
    ),
    (
        r"Expected dtype \['fp32'",
        "needs-fp32",
        "A maths function such as tl.exp was given half-precision values, and it takes only fp32.",
        "Think about the dtype that tl.load returns, and when to change it.",
    ),
    (
        r"Input shapes should have|K >= 16|must be >= 16",
        "dot-too-small",
        "tl.dot was given blocks smaller than the GPU's matrix instructions take.",
        "Keep every side of a tile at 16 or more, and let masks deal with small matrices.",
    ),
    (
        r"Both operands must be same dtype|must have the same dtype",
        "dot-dtypes",
        "The two factors of tl.dot have different dtypes.",
        "Was one of them converted, or multiplied by an fp32 value, on the way?",
    ),
    (
        r"not compatible for matmul|reduction dimensions must be equal|Both inputs must be",
        "dot-shapes",
        "The blocks given to tl.dot are not (M, K) and (K, N).",
        "Write down the shape of each pointer block: which range runs down, and which across?",
    ),
    (
        r"incompatible dimensions|Cannot broadcast|cannot be block type|could not be broadcast",
        "block-shapes",
        "Two blocks on this line have shapes that do not broadcast together.",
        "Write down the shape of each operand, the mask included. [:, None] makes a column.",
    ),
    (
        r"Loop-carried variable|Mismatched type for|initial value for",
        "loop-changes-type",
        "A variable changes its shape or dtype inside a loop or branch, which cannot be compiled.",
        "Give it its final shape and dtype before the loop starts.",
    ),
    (
        r"Cannot access global variable",
        "global-in-kernel",
        "The kernel reads a global variable, and compiled code cannot see those.",
        "Everything that a kernel needs can come in through its arguments.",
    ),
    (
        r"Cannot call @triton.jit'd outside|_semantic|did you forget to add @triton.jit",
        "not-launched",
        "Triton code was called like ordinary Python, outside a launch.",
        "A kernel needs @triton.jit above it, and a grid in square brackets when it is launched.",
    ),
    (
        r"'function' object is not subscriptable",
        "missing-jit",
        "A plain Python function was launched as if it were a kernel.",
        "Look at the line above the kernel's def.",
    ),
    (
        r"object of type 'int' has no len|can only concatenate list",
        "grid-not-tuple",
        "The grid is not a tuple.",
        "In Python (3) is a number. What makes it a tuple of one?",
    ),
    (
        r"should be defined in a Python file|could not get source",
        "no-source",
        "Triton compiles from source text, and this kernel, made by exec() or at a prompt, has none.",
        "Define the kernel in a notebook cell or a file.",
    ),
    (
        r"Unsupported ptr type|unsupported tensor index|tensor' object is not subscriptable",
        "not-a-pointer",
        "The kernel indexes a pointer like a tensor, or loads from something that is no pointer.",
        "A tensor arrives as the address of its first element: add offsets to it, then tl.load.",
    ),
    (
        r"out of resource",
        "out-of-resources",
        "The tile needs more shared memory or threads than this GPU gives one program.",
        "Shared memory grows with the block sizes and with num_stages.",
    ),
    (
        r"illegal memory access|misaligned address",
        "load-out-of-bounds",
        "The compiled kernel touched memory outside its tensors.",
        "Every load and store needs a mask for each direction in which its block can overhang.",
    ),
    (
        r"required positional argument|unexpected keyword|positional arguments? but|multiple values",
        "wrong-arguments",
        "A call's arguments do not match the function's parameters.",
        "Lay the call and the def side by side, and compare them one by one.",
    ),
    (
        r"NameError",
        "undefined-name",
        "The code uses a name that is not defined.",
        "Is it misspelt, or defined in a cell that has not been run?",
    ),
]


def _chain(error: BaseException) -> list[BaseException]:
    """The error and the ones that it wraps, outermost first."""
    return [error, *(_chain(error.__cause__) if error.__cause__ else [])]


def explain_error(error: BaseException) -> Finding:
    chain = _chain(error)
    root = chain[-1]
    frames = [entry for link in chain for entry in traceback.walk_tb(link.__traceback__)]
    lines = [learners_line(*entry) for entry in frames]
    if isinstance(root, NotImplementedError) and lines and lines[-1] is not None:
        return Finding(NOT_WRITTEN, "Replace `raise NotImplementedError` with your code.")

    line = str(next((line for line in reversed(lines) if line), ""))
    for link in chain:  # a compile error carries the kernel's source and the place in it
        source, node = getattr(link, "src", None), getattr(link, "node", None)
        if isinstance(source, str) and hasattr(node, "lineno"):
            line = source.splitlines()[node.lineno - 1].strip()
    message = getattr(root, "error_message", None) or str(root)
    evidence = f"{type(root).__name__}: {message}".strip()[:600]

    if _NEEDS_GPU.search(evidence):
        sentence = "This code uses something that needs a GPU. That is no mistake of yours."
        return Finding(INTERPRETER_LIMIT, sentence, line=line, evidence=evidence)
    for pattern, cause, sentence, hint in _KNOWN:
        if re.search(pattern, evidence):
            return Finding(cause, sentence, hint, line, evidence)
    sentence = f"Your code raised {type(root).__name__}, and the checker cannot tell why."
    return Finding("error", sentence, "Call it on this input in a cell of its own.", line, evidence)
