"""The default model: candidate sources, named features and a ranker."""
