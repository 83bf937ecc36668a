"""Launchers under load and faults, judged from outside. See doc/reliability.md."""
