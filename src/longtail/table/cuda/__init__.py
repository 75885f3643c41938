"""A table whose index and rows are in a GPU's memory."""
