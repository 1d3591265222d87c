"""Lesson 17's exercises: each problem, and then its budget."""

from . import (
    convolution,
    cross_entropy,
    cumulative_sum,
    dropout,
    embedding,
    experts,
    layer_norm,
    rope,
    router,
    transpose,
)

EXERCISES = [
    *transpose.LEVELS,
    *layer_norm.LEVELS,
    *rope.LEVELS,
    *dropout.LEVELS,
    *cumulative_sum.LEVELS,
    *cross_entropy.LEVELS,
    *embedding.LEVELS,
    *convolution.LEVELS,
    *router.LEVELS,
    *experts.LEVELS,
]
