"""Speech: Piper, Kokoro, Coqui TTS and GPT-SoVITS."""
