"""Tables and training on several processes or machines, through Ray."""

from longtail.errors import needing_extra

with needing_extra("ray", "Sharding, like training with workers,"):
    from longtail.distributed.shards import Shards
    from longtail.distributed.table import ShardedTable

__all__ = ["ShardedTable", "Shards"]
