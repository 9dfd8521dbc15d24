"""Trials that are other programs."""
