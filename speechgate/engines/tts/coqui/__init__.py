"""Coqui TTS, on torch."""
