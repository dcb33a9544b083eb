"""What models have in common: hub files, the frozen prefix, wrapped layers."""
