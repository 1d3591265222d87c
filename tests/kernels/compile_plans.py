"""Launch every tile that a product on sm_90 can get, in the form that needs the most registers."""

import torch

import ffn_tutorial as ft
from ffn_tutorial.kernels.common.activations import activation_function
from ffn_tutorial.kernels.ffn.hopper_gated import gated_product, launch_hopper_gated
from ffn_tutorial.kernels.matmul.hopper import launch_hopper_matmul
from ffn_tutorial.kernels.matmul.swapped import launch_swapped_matmul, new_workspace
from ffn_tutorial.kernels.tuning.plans import HOPPER_TILES, Plan

SIZE = 1024


def matrix(dtype, width=SIZE):
    return torch.empty(SIZE, width, dtype=dtype)


def persistent(tile, half):
    a, gelu = matrix(half), activation_function("gelu")
    plan = Plan("persistent", tile, 132, 2, wide_n=512 if tile.n == 256 else 0)
    launch_hopper_matmul(a, a, a[0], gelu, a if tile.n < 256 else None, a, plan)
    for weight in (a, a.T):
        product = gated_product(SIZE, weight, gelu, trains=True)
        if tile.n <= product.widest and (tile.n >= 32 or product.gated == "in turn"):
            launch_hopper_gated(a, weight, weight.clone(), gelu, a, (a, a), plan)


def swapped(family, tile, half):
    a, gelu = matrix(torch.float32 if "32" in family else half), activation_function("gelu")
    b, odd = a.T if family == "tf32" else a, matrix(a.dtype, SIZE - 1)
    whole, split = Plan(family, tile, 8, 1), Plan(family, tile, 16, 1, parts=2)
    if family == "swapped gated":
        return launch_hopper_gated(a, a, a.clone(), gelu, a, None, whole)
    launch_swapped_matmul(a, b[:, :-1], odd[0], gelu, odd, odd, whole)
    if family == "swapped":  # as ffn's down product
        launch_swapped_matmul(a, a.T, None, None, a, a, split, new_workspace(a, 2))


def widest_tiles(half):
    """Whatever the planner gives to work that would like the widest tile."""
    a = torch.empty(4096, 4096, dtype=half)
    for activation in ("gelu", "gelu_tanh"):
        ft.matmul(a[:1280], a, a[0], activation, a[:1280])
    ft.ffn(a, a[0], a, a.clone(), a, activation="gelu")
    ft.ffn(a.clone().requires_grad_(), a[0], a, a.clone(), a)


def few_rows(half):
    """K is split, and b is read where it lies, through pointers."""
    b = torch.empty(4095, 4095, dtype=half)
    for weight in (b, b.T):
        ft.matmul(b[:8], weight, b[0], "gelu", b[:8])


def every_plan(half, is_hopper, everything):
    """A small tile has registers to spare, and is left out unless `everything` is asked for."""
    widest_tiles(half)
    few_rows(half)
    for family, tiles in HOPPER_TILES.items():
        for tile in tiles:
            if not everything and tile != tiles[-1] and tile.m * tile.n < 2**15:
                continue
            persistent(tile, half) if family == "persistent" else swapped(family, tile, half)
