"""Lesson 03: Grouped order."""
