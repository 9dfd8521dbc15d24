"""What a study shows beyond its results: importances, advice and charts. None of it does I/O."""
