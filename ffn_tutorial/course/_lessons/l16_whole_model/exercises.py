"""Lesson 16's exercises."""

from functools import partial

import torch
from torch import bfloat16, float16

from ....testing._checker.spec import Case, Exercise, Growth, Workload, placeholder
from . import formulas, mistakes
from .host_reads import as_if_recorded
from .inputs import (
    Inputs,
    append_inputs,
    attention_inputs,
    end_inputs,
    position,
    projection_inputs,
    qkv_inputs,
)

_HIDDEN, _HEADS, _KEY_HEADS, _WIDTH = 4096, 32, 8, 128  # a layer of Llama 3 8B


def _real_projection(heads: int) -> Inputs:
    tables = (placeholder(16, _WIDTH // 2, dtype=torch.float32) for _ in range(2))
    return placeholder(1, _HIDDEN), placeholder(heads * _WIDTH, _HIDDEN).T, *tables, position(9)


def _real_caches(capacity: int) -> Inputs:
    return tuple(placeholder(1, _KEY_HEADS, capacity, _WIDTH) for _ in range(2))


END_STEP = Exercise(
    "end_step",
    ("logits", "token", "start", "text"),
    formulas.end_step,
    cases=[
        Case("position 3 of 8", lambda: end_inputs(10, 3, 8)),
        Case("the first position", lambda: end_inputs(27, 0, 5)),
        Case("the last place in the text", lambda: end_inputs(1000, 38, 40)),
    ],
    mistakes=mistakes.END_MISTAKES,
    call=as_if_recorded,
    needs_kernel=False,
    mutates=(1, 2, 3),
)

CACHE_APPEND = Exercise(
    "cache_append",
    ("k", "v", "start", "k_cache", "v_cache"),
    formulas.Append(),
    cases=[
        Case("two heads, at position 3 of 7", lambda: append_inputs(2, 16, 3, 7)),
        Case("an empty cache", lambda: append_inputs(3, 16, 0, 5)),
        Case("the last row, in fp16", lambda: append_inputs(5, 128, 39, 40, float16)),
    ],
    mistakes=mistakes.APPEND_MISTAKES,
    call=as_if_recorded,
    max_launches=1,
    mutates=(3, 4),
    grows=Growth(lambda H_kv: append_inputs(H_kv, 16, 3, 7), {"H_kv": 2}, {"H_kv": 128}),
)

ROTATED_HEADS = Exercise(
    "rotated_heads",
    ("h", "w", "cos", "sin", "start"),
    partial(formulas.rotated_heads, formulas.RIGHT_ROPE),
    cases=[
        Case("two heads, at position 3", lambda: projection_inputs(24, 2, 16, 3)),
        Case("position 0", lambda: projection_inputs(24, 3, 16, 0)),
        Case("heads of width 64, in fp16", lambda: projection_inputs(40, 3, 64, 21, float16)),
        Case("heads of width 128", lambda: projection_inputs(600, 2, 128, 300, float16)),
        Case("bf16", lambda: projection_inputs(576, 9, 64, 50, bfloat16), compiled_only=True),
    ],
    mistakes=mistakes.ROPE_MISTAKES,
    call=as_if_recorded,
    max_launches=1,
    has_products=True,
    roundings=3,  # the product may be rounded before it is turned
    grows=Growth(
        lambda hidden, H: projection_inputs(hidden, H, 16, 3),
        {"hidden": 12, "H": 2},
        {"hidden": 16384, "H": 128},
    ),
    fp32="sums",
    realistic=Workload(lambda: _real_projection(_HEADS)),
)

TOKEN_QKV = Exercise(
    "token_qkv",
    ("h", "w_qkv", "cos", "sin", "start", "k_cache", "v_cache"),
    formulas.Qkv(),
    cases=[
        Case("6 heads and 2 key heads, at position 3", lambda: qkv_inputs(24, 6, 2, 16, 3, 7)),
        Case("an empty cache, and no shared heads", lambda: qkv_inputs(24, 3, 3, 16, 0, 5)),
        Case("the last row, in fp16", lambda: qkv_inputs(40, 4, 2, 64, 21, 22, float16)),
        Case("heads of width 128", lambda: qkv_inputs(600, 2, 1, 128, 35, 48, float16)),
        Case("bf16", lambda: qkv_inputs(576, 9, 3, 64, 50, 64, bfloat16), compiled_only=True),
    ],
    mistakes=mistakes.QKV_MISTAKES,
    call=as_if_recorded,
    max_launches=1,
    has_products=True,
    roundings=3,
    mutates=(5, 6),
    grows=Growth(
        lambda hidden, H_kv: qkv_inputs(hidden, 2 * H_kv, H_kv, 16, 3, 7),
        {"hidden": 12, "H_kv": 1},
        {"hidden": 16384, "H_kv": 64},
    ),
    fp32="sums",
    realistic=Workload(lambda: (*_real_projection(_HEADS + 2 * _KEY_HEADS), *_real_caches(16))),
)

TOKEN_ATTENTION = Exercise(
    "token_attention",
    ("q", "k_cache", "v_cache", "lengths"),
    formulas.Attend(),
    cases=[
        Case("5 of 11 rows are filled", lambda: attention_inputs(6, 2, 16, 5, 11)),
        Case(
            "the unfilled rows hold NaN",
            lambda: attention_inputs(2, 2, 16, 5, 11, unfilled=torch.nan),
        ),
        Case("the first token", lambda: attention_inputs(2, 1, 16, 1, 4)),
        Case("a full cache", lambda: attention_inputs(2, 2, 32, 64, 64, float16)),
        Case("several tiles and a tail", lambda: attention_inputs(4, 2, 16, 300, 700)),
        Case("scores near 100 and -100", lambda: attention_inputs(2, 1, 16, 5, 11, shift=100)),
        Case("heads of width 128", lambda: attention_inputs(2, 1, 128, 75, 90, float16)),
        Case("bf16", lambda: attention_inputs(9, 3, 64, 500, 512, bfloat16), compiled_only=True),
    ],
    mistakes=mistakes.ATTENTION_MISTAKES,
    call=as_if_recorded,
    has_products=True,  # an answer may pad the query, and use tl.dot
    roundings=4,
    grows=Growth(
        lambda length, H_kv: attention_inputs(2 * H_kv, H_kv, 16, length, min(length + 6, 32768)),
        {"length": 5, "H_kv": 1},
        {"length": 32768, "H_kv": 64},
    ),
    fp32="sums",
    realistic=Workload(
        lambda: (placeholder(1, _HEADS, 1, _WIDTH), *_real_caches(1024), position(1024))
    ),
)

EXERCISES = [END_STEP, CACHE_APPEND, ROTATED_HEADS, TOKEN_QKV, TOKEN_ATTENTION]
