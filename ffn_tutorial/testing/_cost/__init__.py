"""What a call costs, with no GPU.

`figures` sends the function and its `inputs` to two of the checker's workers:

- In the interpreter, `counting` adds up the bytes that each line moves, for the programs and turns
  that `sampling` picks. `launcher` adds what PyTorch moves. The result is a `traffic.Count`.
- `compiled` builds the kernels for the chosen GPU, and reads their `assembly`.

`advice` finds the one thing most worth improving, `budget` holds an answer to its limits, and
`card` shows it all. `verdict` is a check followed by these.
"""
