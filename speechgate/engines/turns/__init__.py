"""Models that judge whether a speaker has finished their turn."""
