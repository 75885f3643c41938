"""From files to batches of keys and numbers."""
