"""The model file, tables of results, and safe writing."""
