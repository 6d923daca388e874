"""Turns model settings into running engines."""
