"""Parity between atune and a second reader: python -m tools.parity.check."""
