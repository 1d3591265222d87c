"""The exercise checker.

`course.check` sends an exercise (`spec`) and a learner's function to a `worker` process. There
`judge` runs it on each case (`attempt`), with every launch and address seen by `trace`, and names
what went wrong (`diagnose`, `errors`). With no GPU, `front_end` then asks whether it would compile.
The `report` comes back to the notebook.
"""
