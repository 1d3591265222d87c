"""The little of an exported file that is not lifted from the package: its header."""

HEADER = '''\
# SPDX-License-Identifier: MIT. Copyright (c) 2026 The ffn_tutorial authors.
"""{formulas}

{notes}
"""

{standard_imports}

{torch_imports}

if __name__ == "__main__" and not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # runs kernels on the CPU; it must come before the import

{triton_imports}
'''

ABOUT = (
    "Made by `{command}` ({version}). Needs torch and triton. Run it to test it (on a CPU, "
    "Triton 3.6 needs numpy<2.4)."
)
INFERENCE_LIMITS = "For eager inference: no gradients, autocast or tracing."
TRAINING_LIMITS = (
    "It works under autocast and torch.compile, but has no second or forward-mode derivative. Each "
    "call goes through a custom op, which adds Python time outside a CUDA graph."
)
OWN_ACTIVATION_LIMIT = "Under torch.compile, give an activation by its name."
OUT_LIMIT = "`out=` costs a copy."
