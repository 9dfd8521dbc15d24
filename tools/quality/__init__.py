"""The parts of the quality benchmark: problems, contestants, scores and the plot."""
