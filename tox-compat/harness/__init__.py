"""Real launchers, Zuul and servers, for the compatibility tests and the benchmark."""
