"""Lesson 02: Tiled matmul."""
