"""Lesson 11: Ship it."""
