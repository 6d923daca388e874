"""The speech engines, a folder for each family. docs/adding-an-engine.md shows how to add one."""
