"""Text on its way to or from speech."""
