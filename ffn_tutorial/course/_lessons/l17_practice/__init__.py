"""Lesson 17: practice. A file a problem, with its reference, inputs, mistakes and budget."""
