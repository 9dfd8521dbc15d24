"""Randomness that never changes between releases: see journal_spec/seeding.md."""
