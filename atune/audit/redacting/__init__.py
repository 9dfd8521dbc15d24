"""`redact`: a copy of a journal that can be published."""
