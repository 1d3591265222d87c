"""Lesson 06: Activation and multiply."""
