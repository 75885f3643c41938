"""``Embedding``, ``EmbeddingBag`` and ``Collection``."""

import operator
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from longtail.kernels.pooling import COMBINERS
from longtail.table import Table
from longtail.table.arguments import as_ids
from longtail.torch import state
from longtail.torch.links import link_of
from longtail.torch.lookups import Lookup

_MODES = (*COMBINERS, "max")
# The prefix under which each table was last saved or loaded, and one of its tensors there.
_last_seen: "weakref.WeakKeyDictionary[Table, tuple[str, weakref.ref[Tensor]]]" = weakref.WeakKeyDictionary()


class _TableModule(nn.Module):
    def __init__(self, table: Table, padding_idx: int | None, move_table: bool) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise TypeError(
                f"{type(self).__name__} takes a table, as in {type(self).__name__}(longtail.Table(dim=16)), "
                f"and needs no number of rows; got {table!r}."
            )
        self.table, self.embedding_dim, self.link = table, table.dim, link_of(table)
        self.padding_idx = None if padding_idx is None else int(as_ids(operator.index(padding_idx)))
        self.link.moves_table &= bool(move_table)
        self._find_table()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """This is how PyTorch moves a module."""
        if (device := fn(self.link.detach()).device) != self.link.device:
            self.link.bring_table(device)
            self.link.drop_own_grad()
        return super()._apply(fn, recurse)

    def _find_table(self) -> None:
        with torch.inference_mode(False):
            self._handle = torch.tensor(id(self.table), device="cpu")

    def _look_up(
        self, ids: Tensor, offsets: Tensor | None = None, weights: Tensor | None = None, mode: str = "sum"
    ) -> Tensor:
        link = self.link
        rows = Lookup.apply(
            link, self._handle, ids, offsets, weights, mode, self.padding_idx, self.embedding_dim
        )
        return rows.to(link.dtype)

    def extra_repr(self) -> str:
        return repr(self.table) + ("" if self.padding_idx is None else f", padding_idx={self.padding_idx}")

    def __setstate__(self, saved: dict[str, Any]) -> None:
        super().__setstate__(saved)
        self._find_table()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self.table.is_read_only:  # Like a buffer that is not persistent.
            return
        earlier, ids = _last_seen.get(self.table, ("", lambda: None))
        if ids() is not None and destination.get(earlier + "ids") is ids():  # A shared table is stored once.
            names = state.needed_names(self.table, {"settings": destination[earlier + "settings"]})
            tensors = {name: destination[earlier + name] for name in names}
        else:
            tensors = state.to_tensors(self.table)
            _last_seen[self.table] = prefix, weakref.ref(tensors["ids"])
        destination.update({prefix + name: tensor for name, tensor in tensors.items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {key[len(prefix) :]: value for key, value in state_dict.items() if key.startswith(prefix)}
        try:
            needed = [] if self.table.is_read_only else state.needed_names(self.table, given)
            missing = [prefix + name for name in needed if name not in given]
            missing_keys += missing
            unexpected_keys += [prefix + name for name in given if name not in needed]
            if needed and not missing:
                self.table.take_over(state.from_tensors(self.table, given))
        except (TypeError, ValueError) as error:
            error_msgs.append(f"The table {prefix[:-1]!r} cannot be loaded: {error}")


def _check_ids(ids: Any) -> None:
    if not isinstance(ids, Tensor) or ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        got = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
        raise TypeError(f"input must be a tensor of integer ids, got {got}. For strings, use hash_ids().")


class Embedding(_TableModule):
    """``nn.Embedding`` over a table. The id ``padding_idx`` reads as zeros and is never stored.

    The table follows ``to(device)``. With ``move_table=False`` it stays, and its rows are sent over.

    >>> import longtail as lt
    >>> Embedding(lt.Table(dim=4))(torch.tensor([[7, -1, 2**63 - 1]])).shape
    torch.Size([1, 3, 4])
    """

    def __init__(self, table: Table, padding_idx: int | None = None, *, move_table: bool = True) -> None:
        super().__init__(table, padding_idx, move_table)

    def forward(self, input: Tensor) -> Tensor:
        _check_ids(input)
        return self._look_up(input)


class EmbeddingBag(_TableModule):
    """``nn.EmbeddingBag`` over a table. ``mode`` may also be ``"sqrtn"``; all but ``"max"`` take weights.

    >>> import longtail as lt
    >>> bag = EmbeddingBag(lt.Table(dim=1, initializer=lt.Constant(1)), mode="sum")
    >>> bag(torch.tensor([5, 6, 6]), offsets=torch.tensor([0, 2, 2])).tolist()
    [[2.0], [0.0], [1.0]]
    """

    def __init__(
        self,
        table: Table,
        mode: str = "mean",
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        move_table: bool = True,
    ) -> None:
        super().__init__(table, padding_idx, move_table)
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, got {mode!r}.")
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        _check_ids(input)
        weights = per_sample_weights
        if weights is not None and self.mode == "max":
            raise ValueError("per_sample_weights cannot be used with mode='max'.")
        if weights is not None and weights.shape != input.shape:
            raise ValueError(
                f"per_sample_weights must have the input's shape {tuple(input.shape)}, "
                f"got {tuple(weights.shape)}."
            )
        ids, offsets = _flat(input), self._bounds(input, offsets)
        if self.mode == "max":
            return self._largest(ids, offsets)
        return self._look_up(ids, offsets, None if weights is None else _flat(weights).float(), self.mode)

    def _bounds(self, input: Tensor, offsets: Tensor | None) -> Tensor:
        """Where each bag starts, and then where the last one ends."""
        if input.dim() == 2 and offsets is None:
            if input.is_nested:
                return input.offsets()  # type: ignore[attr-defined]
            return torch.arange(len(input) + 1, device=input.device) * input.shape[1]
        if input.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise ValueError(
                "input must be a matrix with no offsets, or a vector with a vector of offsets, got shapes "
                f"{tuple(input.shape)} and {None if offsets is None else tuple(offsets.shape)}."
            )
        if self.include_last_offset:
            return offsets
        return torch.cat([offsets, offsets.new_full((1,), input.shape[0])])

    def _largest(self, ids: Tensor, offsets: Tensor) -> Tensor:
        rows = nn.functional.pad(self._look_up(ids), (0, 0, 1, 0))  # Row 0 takes the padding's place.
        places = torch.arange(1, len(rows), device=rows.device)
        if self.padding_idx is not None:
            places = places * (ids.to(rows.device) != self.padding_idx)
        return nn.functional.embedding_bag(
            places, rows, offsets.to(places), mode="max", include_last_offset=True, padding_idx=0
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"


def _flat(values: Tensor) -> Tensor:
    return values.values() if values.is_nested else values.reshape(-1)


class Collection(nn.Module):
    """Many features, looked up in one call. Each has a module, or a table to be read as an ``Embedding``.

    >>> import longtail as lt
    >>> users, items = lt.Table(dim=8), lt.Table(dim=4)
    >>> features = Collection({"user": users, "item": items, "seen": EmbeddingBag(items)})
    >>> ids = torch.tensor([3, 9])
    >>> rows = features({"user": ids, "item": ids, "seen": (torch.tensor([3, 4, 5]), torch.tensor([0, 1]))})
    >>> torch.cat(list(rows.values()), dim=1).shape
    torch.Size([2, 16])
    """

    def __init__(self, features: Mapping[str, Table | nn.Module]) -> None:
        super().__init__()
        for name, each in features.items():
            if not isinstance(name, str) or not name or "." in name:
                raise ValueError(f"A feature's name must be text with no dot in it, got {name!r}.")
            # `add_module` would refuse a name that a method has, such as "type".
            self._modules[name] = each if isinstance(each, nn.Module) else Embedding(each)

    def __getitem__(self, name: str) -> Any:
        return self._modules[name]

    def forward(self, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        """A feature's entry is its ids, or a tuple of its module's arguments. Other entries are ignored."""
        if missing := [name for name in self._modules if name not in batch]:
            raise ValueError(f"The batch lacks the features {missing}; it has {list(batch)}.")
        arguments = {name: batch[name] for name in self._modules}
        return {
            name: self[name](*own) if isinstance(own, tuple | list) else self[name](own)
            for name, own in arguments.items()
        }
