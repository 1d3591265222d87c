"""Lesson 14: FlashAttention's backward pass."""
