"""What only the tests need: generated models, stand-in engines and voice agents."""
