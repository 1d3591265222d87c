"""Lesson 07: The gated FFN."""
