"""Real and simulated surroundings for canny's tests and benchmarks. All of them need the sandbox."""
