"""The errors that the checker can explain. In each list, the first match wins."""

import re
from typing import NamedTuple


class Known(NamedTuple):
    pattern: str  # in "ExceptionType: message"; the sentence may use its named groups
    cause: str
    sentence: str
    hint: str
    on_line: str = ""  # a pattern that the learner's line must hold too

    def sentence_for(self, evidence: str, line: str) -> str | None:
        """None if this is some other error."""
        found = re.search(self.pattern, evidence)
        if found and re.search(self.on_line, line):
            return self.sentence.format_map(found.groupdict())
        return None


ANYWHERE = [
    Known(
        r"power of 2|power of two",
        "block-not-power-of-2",
        "A block's size is not a power of two, and Triton allows no other.",
        "Round the block up, then mask the lanes that you do not need.",
    ),
    Known(
        r"arange's arguments must be|must have type `constexpr|Shape element \d+ must"
        r"|static_range \w+ value is not a constexpr",
        "size-not-constexpr",
        "A block's size is a run-time value, but Triton must know it when it compiles.",
        "Which annotation in the kernel's signature marks a value as known at compile time?",
    ),
    Known(
        r"exceeds triton maximum tensor numel|numel.*exceeds",
        "block-too-large",
        "A block has more elements than Triton allows (2**20).",
        "Walk through the data in a loop, one fixed-size block at a time.",
    ),
    Known(
        r"Expected dtype \['fp32'.* got u?int|numpy data itemsize",
        "needs-float",
        "A maths function such as tl.sqrt was given an integer, and it takes only floats.",
        "In a kernel, 2 and 2.0 have different types.",
    ),
    Known(
        r"Expected dtype \['fp32'",
        "needs-fp32",
        "A maths function such as tl.exp was given half-precision values, and it takes only fp32.",
        "Think about the dtype that tl.load returns, and when to change it.",
    ),
    Known(
        r"Input shapes should have|K >= 16|must be >= 16",
        "dot-too-small",
        "tl.dot was given blocks smaller than the GPU's matrix instructions take.",
        "Keep every side of a tile at 16 or more, and let masks deal with small matrices.",
    ),
    Known(
        r"Both operands must be same dtype|must have the same dtype",
        "dot-dtypes",
        "The two factors of tl.dot have different dtypes.",
        "Was one of them converted, or multiplied by an fp32 value, on the way?",
    ),
    Known(
        r"not compatible for matmul|reduction dimensions must be equal|Both inputs must be"
        r"|must have equal ranks",
        "dot-shapes",
        "The blocks given to tl.dot are not (M, K) and (K, N).",
        "Write down the shape of each pointer block: which range runs down, and which across?",
    ),
    Known(
        r"incompatible dimensions|Cannot broadcast|cannot be block type|could not be broadcast",
        "block-shapes",
        "Two blocks on this line have shapes that do not broadcast together.",
        "Write down the shape of each operand, the mask included. [:, None] makes a column.",
    ),
    Known(
        r"Loop-carried variable .* initial type .*(fp16|bf16).* re-assigned to .*fp32",
        "half-precision-accumulator",
        "The accumulator starts in half precision and turns fp32 in the loop, which cannot compile.",
        "Which dtype should a running sum have from the start? When does it have to be narrowed?",
    ),
    Known(
        r"Loop-carried variable|Mismatched type for|initial value for",
        "loop-changes-type",
        "A variable changes its shape or dtype inside a loop or branch, which cannot be compiled.",
        "Give it its final shape and dtype before the loop starts.",
    ),
    Known(
        r"Cannot access global variable",
        "global-in-kernel",
        "The kernel uses a global variable or a plain function, and compiled code sees neither.",
        "Pass values in as arguments. A function that a kernel calls needs @triton.jit too.",
    ),
    Known(
        r"Cannot call @triton.jit'd outside|_semantic|did you forget to add @triton.jit",
        "not-launched",
        "Triton code was called like ordinary Python, outside a launch.",
        "A kernel needs @triton.jit above it, and a grid in square brackets when it is launched.",
    ),
    Known(
        r"'function' object is not subscriptable",
        "missing-jit",
        "A plain Python function was launched as if it were a kernel.",
        "Look at the line above the kernel's def.",
    ),
    Known(
        r"the grid must be a tuple|object of type 'int' has no len|can only concatenate list",
        "grid-not-tuple",
        "The grid is not a tuple.",
        "In Python (3) is a number. What makes it a tuple of one?",
    ),
    Known(
        r"should be defined in a Python file|could not get source",
        "no-source",
        "Triton compiles from source text, and this kernel, made by exec() or at a prompt, has none.",
        "Define the kernel in a notebook cell or a file.",
    ),
    Known(
        r"Unsupported ptr type|tensor' object is not subscriptable",
        "not-a-pointer",
        "The kernel indexes a pointer like a tensor, or loads from something that is no pointer.",
        "A tensor arrives as the address of its first element: add offsets to it, then tl.load.",
    ),
    Known(
        r"out of resource",
        "out-of-resources",
        "The tile needs more shared memory or threads than this GPU gives one program.",
        "Shared memory grows with the block sizes and with num_stages.",
    ),
    Known(
        r"illegal memory access|misaligned address",
        "load-out-of-bounds",
        "The compiled kernel touched memory outside its tensors.",
        "Every load and store needs a mask for each direction in which its block can overhang.",
    ),
    Known(
        r"required positional argument|unexpected keyword|positional arguments? but|multiple values"
        r"|missing a required argument|too many positional|specified but unrecognised",
        "wrong-arguments",
        "A call's arguments do not match the function's parameters.",
        "Lay the call and the def side by side, and compare them one by one.",
    ),
    Known(
        r"NameError",
        "undefined-name",
        "The code uses a name that is not defined.",
        "Is it misspelt, or defined in a cell that has not been run?",
    ),
    Known(
        r"UnboundLocalError",
        "used-before-set",
        "A variable is read before anything has been assigned to it.",
        "Follow each way of reaching this line. Where does the variable get its first value?",
    ),
    Known(
        r"module '(?P<module>triton[\w.]*)' has no attribute '(?P<name>\w+)'",
        "no-such-function",
        "There is no `{name}` in {module}.",
        "Check the spelling. Triton has far fewer functions than PyTorch or NumPy: can you build "
        "this one from those that it has? Rarer maths is in triton.language.extra.libdevice.",
    ),
]

# Tried first, but only for an error outside a kernel.
IN_THE_LAUNCHER = [
    Known(
        r"values to unpack|cannot unpack non-iterable",
        "wrong-unpacking",
        "The names on the left do not match the number of sizes or strides on the right.",
        "x.shape and x.stride() hold one number for each dimension. x.stride(0) is a single number.",
        on_line=r"= *[\w.]+\.(shape|stride|size)\b",
    ),
    Known(
        r"Dimension out of range|tuple index out of range",
        "no-such-dimension",
        "The launcher asks for a dimension that the tensor does not have.",
        "How many dimensions has this input? They are counted from 0, and -1 is the last.",
        on_line=r"\.(shape|stride|size)\b",
    ),
    Known(
        r"'builtin_function_or_method' object is not subscriptable|'torch.Size' object is not callable",
        "wrong-brackets",
        "A method is indexed with [], or a shape is called with ().",
        "x.shape is a tuple. x.size, x.stride and x.numel are methods.",
    ),
    Known(
        r"the grid must hold integers",
        "grid-not-integer",
        "The grid holds something other than whole numbers.",
        "/ gives a float. How many programs cover the data, if the last may be only partly full?",
    ),
    Known(
        r"at most 3 dimensions",
        "grid-too-many-axes",
        "The grid has more than three axes.",
        "Two indices can share one axis, and be told apart again with // and %.",
    ),
    Known(
        r"KeyError: '(?P<name>\w+)'",
        "grid-unknown-name",
        "The grid function asks for `{name}`, and the kernel has no parameter of that name.",
        "A grid function is given the kernel's arguments, under the names in its def.",
        on_line=r"(?i)\bgrid\b.*lambda|\[lambda|\bmeta\[",
    ),
    Known(
        r"must be torch.dtype, not dtype|invalid combination of arguments - got .*dtype=dtype\b",
        "triton-dtype-in-launcher",
        "PyTorch is given one of Triton's dtypes.",
        "Each library has its own dtypes: tl's are for use inside a kernel.",
    ),
]
