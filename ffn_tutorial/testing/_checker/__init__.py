"""The checker.

`stages` sends an exercise (`spec`) and a function to a `worker` process, where `judge` takes over:

- What to try: `plans` orders the `trials`, and `growth` sizes them by the blocks that it saw. From a
  caller's example, `dimensions`, `tensor_source` and `indices` make the inputs.
- Trying it: the `examiner` makes a `call` for each. The `sandbox` follows the launcher's tensors,
  and `trace` every launch and address. An `attempt` compares that with `expected` and `tolerance`.
- What went wrong: `shrinking` finds a small input that fails too, and `diagnose` names the cause, with
  `errors`, `races`, `authorship` and `explain`.
- The picture: `evidence` makes `maps`, with each lane where `places` puts it. `picture` draws them,
  with `arrangement` and `map_drawing`.
- What a pass leaves open: `coverage`.

The same trials then run on the GPU or, with none, `front_end` asks whether they would compile. The
`report` comes back to the caller.
"""
