"""Param groups, schedules, and optimizer state by name."""
