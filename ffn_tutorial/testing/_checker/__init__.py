"""The exercise checker.

`check` sends a learner's function to a `worker` process. There `judge` runs it on each of the
exercise's cases (`attempt`), with every launch and address seen by `trace`, and names what went
wrong (`diagnose`, `errors`). With no GPU, `front_end` then asks whether it would compile. The
`report` comes back to the notebook.
"""
