"""The parts of the scheduler benchmark: the model, the contestants and the report."""
