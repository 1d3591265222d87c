"""Asking PyTorch whether anything is watching a call, or standing in for its tensors.

A launch goes round the dispatcher, so tracers and transforms never see it. If a release moves what
this asks, every call goes through the dispatcher, which is slower and still right.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..kernels.common.checks import PLAIN_TYPES

try:
    _thread_keys = torch._C._dispatch_tls_local_include_set
    _ALWAYS_ON = (torch.DispatchKey.BackendSelect, torch.DispatchKey.ADInplaceOrView)
    _WATCHERS = ~sum(torch.DispatchKeySet(key).raw_repr() for key in _ALWAYS_ON)
    _is_symbolic_zero = Tensor._is_zerotensor
    _transforms = torch._C._functorch.get_interpreter_stack
    _BATCH_TESTS = (
        torch._C._functorch.is_batchedtensor,
        torch._C._functorch.is_legacy_batchedtensor,
    )
    _CAN_ASK = True
except AttributeError:
    _CAN_ASK = False


def needs_dispatcher(arguments: Sequence[Any]) -> bool:
    """Whether the call is being traced or transformed, or a tensor is not simply its memory."""
    if torch.compiler.is_compiling() or not _CAN_ASK:
        return True
    if _thread_keys().raw_repr() & _WATCHERS or not _are_plain(arguments):
        _refuse_other_derivatives(arguments)
        return True
    return False


def _are_plain(arguments: Sequence[Any]) -> bool:
    for x in arguments:
        if type(x) in PLAIN_TYPES:
            if x.is_neg() or _is_symbolic_zero(x):
                return False
        elif isinstance(x, Tensor):
            return False
    return True


def _refuse_other_derivatives(arguments: Sequence[Any]) -> None:
    """A custom op would drop a tangent in silence, and fail obscurely under torch.func.grad."""
    if any(transform.key().name in ("Grad", "Jvp") for transform in _transforms() or ()):
        raise NotImplementedError(
            "ffn_tutorial's ops have no rule for torch.func's grad, vjp, jvp or Jacobians. Use "
            "torch.autograd.grad, or the same op from ffn_tutorial.reference."
        )
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    if in_forward_mode() and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise NotImplementedError("ffn_tutorial's ops have no jvp, so no forward-mode derivative")


def is_batched(x: Tensor | None) -> bool:
    """Whether x stands for a batch of tensors, under vmap or `is_grads_batched`."""
    return _CAN_ASK and x is not None and any(test(x) for test in _BATCH_TESTS)


def in_forward_mode() -> bool:
    """Whether a tensor may carry a tangent. If PyTorch will not say, assume that one may."""
    return getattr(forward_ad, "_current_level", 0) >= 0
