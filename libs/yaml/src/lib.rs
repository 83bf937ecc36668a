//! Reads YAML as PyYAML does, and keeps each value's place.
