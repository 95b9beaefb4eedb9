"""From a log to a trained recommender, and from one recommender to the next."""
