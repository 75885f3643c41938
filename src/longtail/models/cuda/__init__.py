"""Learning from a block on a GPU. Tables stay in main memory, and lend it the block's records."""
