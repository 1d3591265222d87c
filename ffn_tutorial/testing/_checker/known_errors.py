"""The errors that the checker can explain.

Each is (a pattern in "ExceptionType: message", cause, sentence, hint). The first match wins.
"""

ANYWHERE = [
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
        r"Expected dtype \['fp32'.* got u?int|numpy data itemsize",
        "needs-float",
        "A maths function such as tl.sqrt was given an integer, and it takes only floats.",
        "In a kernel, 2 and 2.0 have different types.",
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
        r"Loop-carried variable .* initial type .*(fp16|bf16).* re-assigned to .*fp32",
        "half-precision-accumulator",
        "The accumulator starts in half precision and turns fp32 in the loop, which cannot compile.",
        "Which dtype should a running sum have from the start? When does it have to be narrowed?",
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
        "The kernel uses a global variable or a plain function, and compiled code sees neither.",
        "Pass values in as arguments. A function that a kernel calls needs @triton.jit too.",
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
        r"Unsupported ptr type|tensor' object is not subscriptable",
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

# Tried first, but only for an error inside a kernel: elsewhere these words mean other things.
IN_A_KERNEL = [
    (
        r"'int' object is not iterable|item assignment|__setitem__|unsupported tensor index",
        "not-a-pointer",
        "The kernel uses [] to pick or set elements, and neither pointers nor blocks allow that.",
        "A tensor arrives as the address of its first element: add offsets to it, then tl.load or "
        "tl.store.",
    ),
    (
        r"Boolean value of Tensor",
        "branch-on-block",
        "An `if` tests a whole block, but all the lanes of a program must take the same branch.",
        "A mask leaves lanes out of a load or store. tl.where(condition, a, b) chooses by lane.",
    ),
    (
        r"simultaneous multiple comparison",
        "chained-comparison",
        "Comparisons are chained, as in a < b < c, and Triton cannot compile that.",
        "Join conditions with &, each in its own brackets: & binds more tightly than <.",
    ),
    (
        r"AST node type: (Break|Continue)|loop body should only have one block|`return` statements",
        "leaves-loop-early",
        "A kernel cannot use break, continue or return inside a loop.",
        "Work out the loop's bounds before it starts, and mask what is left over.",
    ),
    (
        r"for \*\* or pow|__pow__|for @:|'MatMult'",
        "unsupported-operator",
        "Blocks have no ** or @ operator.",
        "Multiply for a square, use tl.sqrt for a root, and tl.dot for a matrix product.",
    ),
    (
        r"is not string",
        "print-needs-label",
        "A print() in a kernel compiles only if its first argument is a string.",
        'Write print("offs", offs), and take it out once the kernel works.',
    ),
    (
        r"`other` cannot be provided without",
        "other-without-mask",
        "A load has other= and no mask=, so there are no masked lanes for it to fill.",
        "Which lanes should this load leave out?",
    ),
    (
        r"invalid operands of type pointer",
        "offset-not-integer",
        "A pointer is combined with something other than an integer offset.",
        "/ makes floats, and // makes integers. To compute with a tensor's values, tl.load them.",
    ),
    (
        r"has no len\(\)|'int' object is not callable",
        "pointer-has-no-size",
        "The kernel asks for a tensor's size, but a pointer does not know it.",
        "Work sizes and strides out in the launcher, and pass them as arguments.",
    ),
    (
        r"must be Tensor|must be real number|array of size 1|'torch.dtype'|_semantic",
        "python-in-kernel",
        "The kernel hands a block to ordinary Python or PyTorch, which cannot work on one.",
        "In a kernel, use tl's functions and dtypes (tl.exp, tl.cdiv, tl.float32), and reach "
        "memory only through tl.load and tl.store.",
    ),
]
