"""Lesson 08: Masked softmax."""
