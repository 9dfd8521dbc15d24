"""Values, with no I/O: trials, states, distributions, configuration and errors."""
