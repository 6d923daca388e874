"""Settings, the command line, and the wiring of engines and fronts to the Gateway."""
