"""Model families. Each loads its weights and runs one batch, as plain blocking code."""
