"""Lesson 05: RMSNorm."""
