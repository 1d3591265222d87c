"""A notebook's first call."""

import warnings

import torch

from .._display.stopping import stoppable
from .._display.waiting import working
from .._machine.environment import (
    choose_device,
    describe_device,
    print_notes_on,
    run_tiny_kernel,
)
from .._machine.turing import enable_turing_tensor_cores, is_turing
from ..testing._checker.worker import start_workers


@stoppable(restart=True)
def setup() -> torch.device:
    """Pick the GPU or Triton's interpreter, prove that a kernel runs, and return the device.

    Call it before importing triton: the interpreter cannot be turned on afterwards. On a T4, it
    also calls `enable_turing_tensor_cores`.
    """
    device = choose_device()
    # On Python 3.13.0 torch.compile prints this, which would fail a notebook under nbval.
    warnings.filterwarnings("ignore", "Guards may run slower on Python")
    start_workers(device)  # they load in the background while the learner reads

    with working("loading Triton, and running a first kernel"):
        import triton

        if device.type == "cpu":
            from .._hooks.interpreter import stand_in_for_gpu

            stand_in_for_gpu()
        run_tiny_kernel(device)
    if device.type == "cuda":
        print(f"Ready: kernels are compiled for your {describe_device(device)}.")
        if is_turing():
            enable_turing_tensor_cores()
    else:
        print("Ready: kernels run on the CPU, in Triton's interpreter.")
        print("Their results are real. Timings come from a recorded GPU run, and say so.")
    print_notes_on(device)
    print(f"torch {torch.__version__}, Triton {triton.__version__}")
    return device
