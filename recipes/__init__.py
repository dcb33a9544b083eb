"""Training recipes: one folder per task, and what they share."""
