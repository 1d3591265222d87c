"""The gated product on sm_90 with its factors swapped, for token counts that suit no other tile."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from ..common.device import describe_gpu
from ..common.tiles import dot
from ..matmul.swapped import describe_tokens, finish_swapped, swapped_corner
from ..tuning.launch_cache import relaunch
from ..tuning.plans import Plan, pdl_pays
from ..tuning.tma import describe, is_transposed, load_block


@triton.jit(do_not_specialize=["M", "N", "K"])
def swapped_gated_kernel(
    h_desc, extra_desc, gate_desc, up_desc, out_ptr, M, N, K,
    W_T: tl.constexpr, ACTIVATION: tl.constexpr, BLOCK_M: tl.constexpr, EXTRA: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """h is (M, K), each weight is (N, K), stored transposed if W_T, and out is (M, N).

    A program makes one tile, of BLOCK_M + EXTRA tokens.
    """
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    N = N // 8 * 8  # no change, but the compiler can now vectorise the stores
    m, extra_m, n = swapped_corner(tl.program_id(0), M, N, False, BLOCK_M, EXTRA, BLOCK_N)
    tl.assume(K > 0)

    gate = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    up = tl.zeros((BLOCK_N, BLOCK_M), tl.float32)
    if EXTRA:
        extra_gate = tl.zeros((BLOCK_N, EXTRA), tl.float32)
        extra_up = tl.zeros((BLOCK_N, EXTRA), tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        k = step * BLOCK_K
        w_gate, w_up = load_block(gate_desc, n, k, W_T), load_block(up_desc, n, k, W_T)
        h = h_desc.load([m, k]).T
        gate, up = dot(w_gate, h, gate), dot(w_up, h, up)
        if EXTRA:
            more = extra_desc.load([extra_m, k]).T
            extra_gate, extra_up = dot(w_gate, more, extra_gate), dot(w_up, more, extra_up)

    finish_swapped(ACTIVATION(gate) * up, m, n, M, N, out_ptr, None, None, None)
    if EXTRA:
        hidden = ACTIVATION(extra_gate) * extra_up
        finish_swapped(hidden, extra_m, n, M, N, out_ptr, None, None, None)


def launch_swapped_gated(
    h: Tensor, w_gate: Tensor, w_up: Tensor, activation: Any, out: Tensor, plan: Plan
) -> None:
    (M, K), N = h.shape, w_gate.shape[1]
    tile, block_n = plan.tile, plan.tile.n // 2
    h_desc, extra_desc, *heights = describe_tokens(h, tile)
    pdl = pdl_pays(describe_gpu(h.device), M, K)
    constants = (is_transposed(w_gate.T), activation, *heights, block_n, tile.k, pdl)
    relaunch(
        swapped_gated_kernel, plan.programs, (h.device, h.dtype, tile, constants),
        h_desc, extra_desc, describe(w_gate.T, block_n, tile.k), describe(w_up.T, block_n, tile.k),
        out, M, N, K, *constants, num_warps=tile.warps, num_stages=tile.stages, launch_pdl=pdl,
    )  # fmt: skip
