"""The fronts: wire format in, one Gateway call, wire format out."""
