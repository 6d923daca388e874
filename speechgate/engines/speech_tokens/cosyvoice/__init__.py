"""CosyVoice2's speech tokens: from audio, and back."""
