"""The format, with no I/O: lines, recovery, the fold and the study view."""
