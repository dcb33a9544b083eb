"""Running averages, merges of stored weights, and fresh norm statistics for both."""
