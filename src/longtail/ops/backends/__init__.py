"""The kernels of each array library. A backend is imported when its first array arrives."""
