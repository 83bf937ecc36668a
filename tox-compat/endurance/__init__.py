"""Launchers under load and faults, judged from outside. See doc/internals/fault-tests.md."""
