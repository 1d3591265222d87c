"""Lesson 01: Vector add."""
