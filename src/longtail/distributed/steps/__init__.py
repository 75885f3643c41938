"""A deep model's steps, shared out.

For each block the ``leader`` has the shards lend out its records where they are, and deals every batch's rows
to the workers. From then on the ``learner`` in each worker talks to the ``keeper`` in each shard directly: it
brings one step's gradients, waits for the other workers, and gets the next step's rows.
"""
