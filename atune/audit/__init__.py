"""Forensics: what a journal says, with no code of the study at hand."""
