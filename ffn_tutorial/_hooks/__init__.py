"""Private Triton and PyTorch APIs, each guarded."""
