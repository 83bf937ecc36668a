//! Python's format strings, filled from JSON.
