"""``TensorList``: its contract, its storage, and the ops on several lists."""
