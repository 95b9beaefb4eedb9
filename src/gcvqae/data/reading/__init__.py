"""From a file, data frame or matrix to a `Log`."""
