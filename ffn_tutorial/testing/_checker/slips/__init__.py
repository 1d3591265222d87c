"""Finding a slip: one small edit of the user's own kernel that makes its result right.

`survey` watches the kernel run, to learn what each expression holds. From that, `expressions`,
`names` and `loops` propose an `edit` for each slip that could have been made. `search` tries the
likeliest first, and `wording` says what the one that works has shown.
"""
