"""Runs functions in worker processes, which have their own GIL and can crash without harm."""
