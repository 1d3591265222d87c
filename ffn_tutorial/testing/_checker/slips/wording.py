"""What to say of each slip. A sentence says what is wrong, and leaves the repair to the reader."""

_BY_HAND = "Read this line aloud beside the formula, or work it out by hand for one element."
_OFFSETS = "Write down the offsets that program 0 and program 1 get from this line."
_TWO_TURNS = "Follow the loop by hand for two turns. What should differ between them?"

# By cause: the sentence, where {} is what the edit quotes, and the hint.
WORDING = {
    "wrong-operator": ("An operator is wrong: the `{}` on this line.", _BY_HAND),
    "operands-swapped": (
        "The operands of `{}` on this line are the wrong way round.",
        "Which of them comes first in the formula?",
    ),
    "division-rounds-wrongly": (
        "The division on this line rounds the wrong way.",
        "Try it on a size that is not a whole number of blocks. Does the part block count?",
    ),
    "wrong-brackets": (
        "The steps on this line are grouped wrongly: a bracket is missing or out of place.",
        "Which operation does Python do first here, and which does the formula?",
    ),
    "off-by-one": (
        "An index or a count on this line is off by one.",
        "Work it out by hand for the first element and for the last.",
    ),
    "factor-missing": ("A factor is missing from a term on this line.", _BY_HAND),
    "term-missing": ("A term is missing from the exponent on this line.", _BY_HAND),
    "constant-missing": ("A constant is missing from the argument of `{}` on this line.", _BY_HAND),
    "sum-missing": (
        "`{}` is used lane by lane, where its sum belongs.",
        "Should this be one number for each element, or one for all of them?",
    ),
    "hard-coded": (
        "The fixed number {} on this line stands where an argument belongs.",
        "For which inputs is that number right?",
    ),
    "root-inverted": (
        "The root is upside down: the result of `{}` is used where its reciprocal belongs.",
        "tl.rsqrt(v) is 1 / tl.sqrt(v). Do you then multiply by it, or divide?",
    ),
    "extra-offset": ("The offset `{}` does not belong in this address.", _OFFSETS),
    "extra-term": ("`{}` does not belong in the expression on this line.", _BY_HAND),
    "extra-step": (
        "`{}` should not be applied on this line.",
        "What does its argument hold already, and what does the formula do with that?",
    ),
    "step-missing": (
        "A step of the formula is missing: a function or a square is not applied on this line.",
        "Go through the formula from the inside out, and find the line for each step.",
    ),
    "wrong-sign": ("`{}` on this line has the wrong sign.", _BY_HAND),
    "wrong-function": (
        "`{}` is the wrong function for this line.",
        "Look up exactly what it returns. What do the lines that use its result expect?",
    ),
    "wrong-constant": ("The constant {} on this line is wrong.", _BY_HAND),
    "wrong-axis": (
        "`{}` on this line runs along the wrong axis.",
        "`axis` names the dimension that disappears. Which one should be left?",
    ),
    "wrong-broadcast": (
        "`{}` lies along the wrong axis: rows and columns are mixed up on this line.",
        "Does it hold one value for each row, or one for each column?",
    ),
    "wrong-grid-axis": (
        "`{}` reads the wrong axis of the grid.",
        "Compare it with the launcher's grid. What does each axis count?",
    ),
    "wrong-other": (
        "This load's masked lanes reach the result, and its `other=` is missing or wrong.",
        "Which value would make no difference to the steps that follow, whatever the data?",
    ),
    "wrong-fill": (
        "The value `{}` that tl.where fills in on this line is wrong.",
        "What do the later steps make of it? Try that on very large and very negative data too.",
    ),
    "wrong-start": (
        "The running result that is made on this line starts from the wrong value.",
        "Which value would make no difference to the first update, whatever the data?",
    ),
    "padding-counted": (
        "Lanes beyond the data are counted in the `{}` on this line.",
        "What do the masked lanes hold by now, after the arithmetic since their load?",
    ),
    "wrong-variable": (
        "`{}` is the wrong variable for its place on this line.",
        "Say in words what it holds, and what is needed here. If it is an argument, check also what "
        "the launcher passes for it.",
    ),
    "value-unused": (
        "`{}` is never used, and the result needs it.",
        "Find it in the formula. Which of your lines is that step?",
    ),
    "sum-not-mean": (
        "The sum on this line is used where a mean belongs.",
        "What would this line give for a row of ones, and what should it?",
    ),
    "stride-missing": ("`{}` is used as an offset without its stride or block size.", _OFFSETS),
    "offset-missing": (
        "`{}` is the same in every program: the program's own offset is missing.",
        _OFFSETS,
    ),
    "arguments-swapped": (
        "The arguments `{}` are swapped, in the launch or throughout the function.",
        "Lay the call beside this signature, and match them one by one.",
    ),
    "wrong-argument": (
        "The value passed for `{}` does not fit the way that the kernel uses it.",
        "Print it in the launcher. What does the kernel take it to count?",
    ),
    "accumulator-overwritten": (
        "`{}` is overwritten on each turn of the loop, so only the last turn counts.",
        "What should it hold after two turns?",
    ),
    "accumulator-counted-twice": (
        "`{}` is counted twice: it is updated with a value that includes it already.",
        "Write the line out with a plain `=`. How often does the old value appear?",
    ),
    "never-updated": ("`{}` is never updated in the loop: it keeps its first value.", _TWO_TURNS),
    "not-advanced": (
        "`{}` does not move on in the loop: every turn uses the same place.",
        _TWO_TURNS,
    ),
    "wrong-step": (
        "`{}` moves on by the wrong amount.",
        "How many elements apart in memory are this turn's block and the next?",
    ),
    "wrong-loop-range": (
        "The loop's range does not fit its body, so blocks are skipped or overlap.",
        "List the counter's values. Does the body take them for block numbers, or for offsets?",
    ),
    "reset-in-loop": (
        "`{}` is set afresh inside the loop, so the earlier turns are forgotten.",
        "How often should this line run?",
    ),
    "belongs-after-loop": (
        "This line is inside the loop, and works on a result that is not finished.",
        "How often should it run? Look at the indentation.",
    ),
    "belongs-in-loop": (
        "This line runs only once, after the loop, and every turn needs it.",
        "How often should it run? Look at the indentation.",
    ),
    "updated-too-early": (
        "This update comes too early in the loop: a later line still needs the old value.",
        _TWO_TURNS,
    ),
}
