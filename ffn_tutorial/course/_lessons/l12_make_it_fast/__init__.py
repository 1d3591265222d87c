"""Lesson 12: make it fast."""
