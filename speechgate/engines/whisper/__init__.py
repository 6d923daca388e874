"""Whisper: transcription."""
