"""Lesson 16: a whole model, on the learner's kernels."""
