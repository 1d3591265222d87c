"""Lesson 04: Bias and GELU."""
