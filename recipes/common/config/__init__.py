"""From presets, a saved run and the command line to one read-only config."""
