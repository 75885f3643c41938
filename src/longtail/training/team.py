"""Who does a run's work."""

from longtail.data.parsing import Helpers
from longtail.models.base import Model
from longtail.table.parts import Parts


class Team:
    """This process alone. ``longtail.distributed`` has one of workers and shards."""

    @property
    def shards(self) -> Parts | None:
        """Where the model's tables are to be."""
        return None

    @property
    def helpers(self) -> Helpers | None:
        return None

    def enlist(self, model: Model) -> None:
        """Take part in this model's steps."""


ALONE = Team()
