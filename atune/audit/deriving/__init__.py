"""Deriving every sampling and scheduling decision again, from the view that it records."""
