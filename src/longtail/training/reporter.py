"""How training tells the user what it is doing."""

from longtail.data.schema import Schema


class Reporter:
    """Says nothing. The command line has one that does."""

    def note(self, message: str) -> None:
        pass

    def schema(self, schema: Schema) -> None:
        pass

    def progress(self, stage: str, share: float, rows: int, loss: float | None = None) -> None:
        pass
