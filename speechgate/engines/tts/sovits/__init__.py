"""GPT-SoVITS, on a server of its own."""
