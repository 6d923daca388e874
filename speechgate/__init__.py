"""Transcription, speech, embeddings and rerank behind OpenAI's API."""

__version__ = "0.1.0"
