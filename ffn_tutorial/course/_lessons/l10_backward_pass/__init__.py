"""Lesson 10: The backward pass."""
