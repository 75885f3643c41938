"""A shard: the actor that holds ordinary tables for one range of buckets, and runs commands on them."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

from longtail.distributed import wire
from longtail.distributed.cluster import Lost, Process, first_line
from longtail.distributed.wire import Packed
from longtail.table import Table
from longtail.table.budget import Budget
from longtail.table.parts import Part


class Header(NamedTuple):
    """What the owner alone keeps of a table, and sends with every command."""

    number: int
    step: int
    faded_at: int
    settings: dict[str, Any]  # The optimizer's.


class Command(NamedTuple):
    function: Callable[..., Any]  # Of the shard, a list of its tables, and `args`.
    tables: list[Header]
    args: tuple[Any, ...]


class Message(NamedTuple):
    number: int  # Of the owner's messages.
    writes: list[tuple[int, Command]]  # Each with its number, so that none runs twice.
    read: Command | None  # It has the result, and may run twice.


class _Meeting(NamedTuple):
    brought: dict[int, Any]  # By worker.
    answers: asyncio.Future[list[Packed]]


class Shard(Process):
    """Everything runs on the event loop's thread, so only meetings ever overlap."""

    def __init__(self, number: int, among: int) -> None:
        self.part = Part(number, among)
        self.tables: dict[int, Table] = {}
        self.budgets: dict[int, Budget] = {}
        self.kept: dict[Any, Any] = {}  # What one command leaves for the next.
        self._message = self._write = -1  # The latest.
        self.repeats = 0  # Writes that came again, and were ignored.
        self._meetings: dict[int, _Meeting] = {}
        self._failure: str | None = None

    async def receive(self, sent: Packed) -> Packed | None:
        message: Message = wire.borrowed(sent)
        if self._failure:
            raise Lost(self._failure)
        if message.number < self._message:  # The owner has given up on it, and has sent its writes again.
            return None
        self._message = message.number
        for number, write in message.writes:
            if number <= self._write:
                self.repeats += 1
                continue
            try:
                self._write = number
                self._run(write)
            except Exception as error:  # Other shards have taken their share of it.
                self._failure = f"A shard could not write: {first_line(error)}"
                raise Lost(self._failure) from error
        return message.read and wire.packed(self._run(message.read))

    async def meet(self, sent: Packed) -> Packed | None:
        """Wait for all workers, and give each its share of ``conclude(shard, what they brought)``.

        A worker sends the meeting's number, its own, that of all workers, ``conclude``, and what it brings.
        One that comes again gets the same answer, and changes nothing.
        """
        number, worker, workers, conclude, own = wire.borrowed(sent)
        if number not in self._meetings:
            if number < max(self._meetings, default=0):
                return None
            self._meetings[number] = _Meeting({}, asyncio.get_running_loop().create_future())
            self._meetings.pop(number - 2, None)
        brought, answers = self._meetings[number]
        if not answers.done():
            brought[worker] = own
            if len(brought) == workers:
                try:
                    shares = conclude(self, [brought.pop(each) for each in range(workers)])
                    answers.set_result(list(map(wire.packed, shares)))
                except Exception as error:
                    answers.set_exception(error)
        return (await answers)[worker]

    def _run(self, command: Command) -> Any:
        tables = [self.tables[header.number] for header in command.tables]
        for table, header in zip(tables, command.tables, strict=True):
            table.writable.step, table.writable.faded_at = header.step, header.faded_at
            vars(table.optimizer).update(header.settings)
        return command.function(self, tables, *command.args)
