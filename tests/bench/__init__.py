"""Times canny beside the other ways to do the same. `tests/bench/run --help` says how."""
