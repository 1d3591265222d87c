"""Lesson 13: FlashAttention."""
