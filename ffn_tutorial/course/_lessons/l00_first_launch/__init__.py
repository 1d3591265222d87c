"""Lesson 00: Your first launch."""
