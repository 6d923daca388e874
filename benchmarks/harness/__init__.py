"""Real servers on loopback and their clients, which the benchmarks and the tests both use."""
