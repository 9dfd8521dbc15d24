"""Where lines go: memory, or a locked file."""
