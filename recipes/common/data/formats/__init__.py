"""The rows of each kind of table file."""
