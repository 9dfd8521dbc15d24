"""atune."""
