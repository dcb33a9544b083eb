"""Reading anyone's weight files, and loading them strictly through the key map."""
