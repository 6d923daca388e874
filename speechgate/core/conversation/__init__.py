"""Spoken conversation: its history, and the responses that an LLM writes and a voice speaks."""
