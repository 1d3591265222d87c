"""Lesson 15: weights in 8 and 4 bits."""
