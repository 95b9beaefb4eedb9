"""Plain rules: the baselines that any model must beat."""
