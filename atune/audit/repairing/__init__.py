"""Salvaging a damaged journal into a new one."""
