"""What users type, and what they read."""
