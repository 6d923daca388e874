"""Phonemes and their times, for any speech family."""
