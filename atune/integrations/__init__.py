"""One module for each framework. Importing a module imports its framework, and no other."""
