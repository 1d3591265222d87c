"""Lesson 09: Measure, then tune."""
