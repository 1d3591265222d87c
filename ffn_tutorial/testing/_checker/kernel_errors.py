"""Errors that can be explained only inside a kernel: elsewhere these words mean other things."""

from .known_errors import Known

IN_A_KERNEL = [
    Known(
        r"axis must be one constant integer, got a (tensor|float)"
        r"|'(int|float)' object has no attribute 'd?type'",
        "max-for-maximum",
        "tl.max or tl.min is given two values to compare, but it reduces one block along an axis.",
        "Its second argument is the axis. Which function compares two values, lane by lane?",
        on_line=r"\btl\.(max|min)\((?!.*\b(axis|dim)\))",
    ),
    Known(
        r"(maximum|minimum)\(\) (missing|got an unexpected keyword argument '(axis|dim))",
        "maximum-for-max",
        "tl.maximum or tl.minimum is asked to reduce a block, but it compares two values.",
        "Which function takes one block and an axis?",
    ),
    Known(
        r"axis must be one constant integer",
        "axis-not-constant",
        "The axis of a reduction is not a single integer known at compile time.",
        "A reduction takes one block and then one axis. For two axes, reduce twice.",
    ),
    Known(
        r"invalid axis|program_id axis must be|too many indices|AxisError",
        "no-such-axis",
        "The line names an axis that the block, or the grid, does not have.",
        "Write down the block's shape, which need not be the tensor's. Axes are counted from 0.",
    ),
    Known(
        r"(?P<function>\w+)\(\) got an unexpected keyword argument "
        r"'(?P<name>dim|axis|keepdims?|keep_dim)'",
        "wrong-keyword",
        "Triton's `{function}` has no parameter called `{name}`.",
        "Its names are not always PyTorch's or NumPy's. Look at the function's signature.",
    ),
    Known(
        r"missing 1 required positional argument: 'axis'",
        "axis-missing",
        "A function that works along one axis is not told which.",
        "A grid has up to three axes, and a block one for each dimension. Both count from 0.",
    ),
    Known(
        r"arange\(\) (missing|got multiple|takes)|arange's end argument",
        "arange-arguments",
        "tl.arange takes exactly two arguments: a start, and an end that is larger.",
        "It has no default start and no step. A range can be shifted or scaled afterwards.",
    ),
    Known(
        r"got multiple values for argument '_semantic'",
        "wrong-arguments",
        "One of Triton's functions is given more arguments than it takes.",
        "Lay the call and the function's signature side by side.",
    ),
    Known(
        r"'dtype' object is not callable",
        "dtype-called",
        "A dtype such as tl.float32 is called like a function, but it only names a type.",
        "Which method converts a block? A plain number such as 1.0 needs no converting.",
    ),
    Known(
        r"'(str|tensor)' object has no attribute '(scalar|is_\w+)'"
        r"|type object '(float|int|bool)' has no"
        r"|'dtype' object has no attribute 'element_ty'",
        "not-a-dtype",
        "Something that is not one of Triton's dtypes is used as one.",
        "A block's is x.dtype. That of what a pointer points to is ptr.dtype.element_ty.",
    ),
    Known(
        r"(?s)cannot cast .* to .*pointer<",
        "pointer-dtype",
        "Values are converted to a pointer's own dtype, which is that of an address.",
        "A pointer's dtype has an attribute that gives the type of its elements.",
        on_line=r"\.dtype\b",
    ),
    Known(
        r"'tensor' object has no attribute '(stride|size|ndim|dim)'|list index out of range",
        "pointer-has-no-size",
        "The kernel asks for a tensor's size or stride, which neither a pointer nor a block knows.",
        "Work sizes and strides out in the launcher, and pass them as arguments.",
        on_line=r"\.(stride|size|ndim|dim)\b|ptr\.shape",
    ),
    Known(
        r"'tensor' object has no attribute '(?P<name>[a-z]\w*)'",
        "no-such-method",
        "A block has no `.{name}`: it is not a PyTorch tensor or a NumPy array.",
        "Blocks have .to(dtype), [:, None], and many of tl's functions as methods. Build on those.",
    ),
    Known(
        r"'(int|float|bool|constexpr)' object has no attribute 'to'",
        "constant-has-no-to",
        "`.to` is used on a compile-time constant, which is a plain number.",
        "A constant takes the dtype of the block that it meets. tl.cast converts either kind.",
    ),
    Known(
        r"operand type.*'(function|method|InterpretedFunction|JITFunction)'"
        r"|'(builtin_function_or_method|method|function)' object has no attribute '(dtype|type)'"
        r"|cannot convert <(built-in|bound|function)",
        "function-not-called",
        "A function or method is used as a value: it was never called.",
        "Look for missing brackets, on this line and in the arguments of the launch.",
    ),
    Known(
        r"'NoneType' object has no attribute '(d?type|to|shape)'|cannot convert None"
        r"|operand type.*'NoneType'",
        "none-in-kernel",
        "The kernel computes with None.",
        "Was None passed for a tensor, or does a helper end without a return?",
    ),
    Known(
        r"'(tuple|Size|list|numpy\.\w+)' object has no attribute '(dtype|type)'"
        r"|cannot convert .* of type <class '(str|numpy\.\w+|list|tuple|torch\.Size)'>",
        "not-a-number",
        "The kernel computes with something that is neither a block, a pointer nor a Python number.",
        "Look for a whole shape, a string or a NumPy value, here and in the arguments of the launch.",
    ),
    Known(
        r"'int' object is not iterable|has no len\(\)",
        "shape-not-tuple",
        "A block's shape is given as a number, and must be a tuple.",
        "In Python (3) is a number. What makes it a tuple of one?",
        on_line=r"\btl\.(zeros|full)\(",
    ),
    Known(
        r"'int' object is not iterable",
        "loop-over-block",
        "A `for` loop runs over the lanes of a block, and a kernel can loop only over a range.",
        "An operation on a block already acts on every lane.",
        on_line=r"\bfor \w+ in (tl\.arange\(.*\)|\w+):",
    ),
    Known(
        r"'int' object is not iterable|for abs\(\)|__round__|(float|int)\(\) argument must be",
        "python-in-kernel",
        "One of Python's own functions, such as sum, abs or float, is used on a run-time value.",
        "Look for its counterpart in tl. To change a dtype, use .to().",
        on_line=r"(?<![\w.])(sum|max|min|abs|round|float|int|any|all)\(",
    ),
    Known(
        r"For (loop bounds?|lower bound|upper bound|step) |range\(\) arg 3",
        "loop-bounds",
        "A loop's bounds and step must be single integers, and its step cannot be 0.",
        "/ makes floats, and // and tl.cdiv make integers. A whole block cannot be a bound.",
    ),
    Known(
        r"values to unpack|cannot unpack non-iterable",
        "wrong-unpacking",
        "The names on the left do not match the number of values on the right.",
        "A block is one value, whatever its shape, and a reduction gives no indices unless asked.",
    ),
    Known(
        r"KeyError: \(.*(float16|int\d+)|input arg type does not match",
        "libdevice-dtype",
        "A libdevice function is given a dtype that it has no version for.",
        "Most take only fp32 and fp64. Think about the dtype that tl.load returns.",
    ),
    Known(
        r"unexpected type (fp|bf)\d+$|wrong type argument to unary invert"
        r"|invalid operands of type triton.language.b?float",
        "needs-integers",
        "//, &, |, ~ or a shift is used on floats, and they take only integers and masks.",
        "& binds more tightly than <, so give each comparison brackets. And / makes a float.",
    ),
    Known(
        r"cannot add pointers together|cannot cast (?s:.*) to .*(fp|bf)\d+",
        "pointer-as-value",
        "A pointer is used as if it were the values that it points to.",
        "A pointer is an address. What fetches the values that lie there?",
    ),
    Known(
        r"cannot change total number of elements",
        "reshape-size",
        "A block is reshaped to a shape with a different number of lanes.",
        "A block's shape comes from its tl.arange ranges, and not from the tensor's sizes.",
    ),
    Known(
        r"tl.trans invoked with|list index out of range",
        "transpose-needs-2d",
        "A block with fewer than two dimensions is transposed.",
        "[:, None] makes a column of a range, and [None, :] a row.",
        on_line=r"\.T\b|\btrans\(",
    ),
    Known(
        r"a kernel cannot launch",
        "launch-in-kernel",
        "A kernel launches another kernel, which only the launcher can do.",
        "Inside a kernel, a @triton.jit function is called like any function, with no grid.",
    ),
    Known(
        r"'int' object is not iterable|item assignment|__setitem__|unsupported tensor index",
        "not-a-pointer",
        "The kernel uses [] to pick or set elements, and neither pointers nor blocks allow that.",
        "A tensor arrives as the address of its first element: add offsets to it, then tl.load or "
        "tl.store.",
    ),
    Known(
        r"Boolean value of Tensor",
        "branch-on-block",
        "An `if` tests a whole block, but all the lanes of a program must take the same branch.",
        "A mask leaves lanes out of a load or store. tl.where(condition, a, b) chooses by lane.",
    ),
    Known(
        r"simultaneous multiple comparison",
        "chained-comparison",
        "Comparisons are chained, as in a < b < c, and Triton cannot compile that.",
        "Join conditions with &, each in its own brackets: & binds more tightly than <.",
    ),
    Known(
        r"AST node type: (Break|Continue)|loop body should only have one block|`return` statements",
        "leaves-loop-early",
        "A kernel cannot use break, continue or return inside a loop.",
        "Work out the loop's bounds before it starts, and mask what is left over.",
    ),
    Known(
        r"for \*\* or pow|__pow__|for @:|'MatMult'",
        "unsupported-operator",
        "Blocks have no ** or @ operator.",
        "Multiply for a square, use tl.sqrt for a root, and tl.dot for a matrix product.",
    ),
    Known(
        r"is not string",
        "print-needs-label",
        "A print() in a kernel compiles only if its first argument is a string.",
        'Write print("offs", offs), and take it out once the kernel works.',
    ),
    Known(
        r"`other` cannot be provided without",
        "other-without-mask",
        "A load has other= and no mask=, so there are no masked lanes for it to fill.",
        "Which lanes should this load leave out?",
    ),
    Known(
        r"invalid operands of type pointer",
        "offset-not-integer",
        "A pointer is combined with something other than an integer offset.",
        "/ makes floats, and // makes integers. To compute with a tensor's values, tl.load them.",
    ),
    Known(
        r"has no len\(\)|'int' object is not callable",
        "pointer-has-no-size",
        "The kernel asks for a tensor's size, but a pointer does not know it.",
        "Work sizes and strides out in the launcher, and pass them as arguments.",
    ),
    Known(
        r"must be Tensor|must be real number|array of size 1|'torch.dtype'|_semantic",
        "python-in-kernel",
        "The kernel hands a block to ordinary Python or PyTorch, which cannot work on one.",
        "In a kernel, use tl's functions and dtypes (tl.exp, tl.cdiv, tl.float32), and reach "
        "memory only through tl.load and tl.store.",
    ),
]
