"""The ``torch.optim.Optimizer`` that steps a model's tables."""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from longtail.table.pending import apply_together
from longtail.torch.links import Link, is_parallel
from longtail.torch.replicas import Replicas


class Optimizer(torch.optim.Optimizer):
    """Steps each table in a model, or among parameters or groups of them, by that table's own optimizer.

    Gradients add up until ``step``, which uses them up. ``param_groups`` has the settings of each of the
    tables' optimizers, for schedulers. Once ``torch.distributed`` is set up, tables start as rank 0's and
    take the mean of the gradients of ``process_group``: by default the model's, or else all ranks.

    >>> import longtail as lt
    >>> table = lt.Table(dim=1, optimizer=lt.Sgd(lr=0.5), initializer=lt.Zeros())
    >>> embedding = lt.torch.Embedding(table)
    >>> sparse = Optimizer(embedding)
    >>> embedding(torch.tensor([7, 7])).sum().backward()
    >>> sparse.step()
    >>> table.lookup(7).tolist()
    [-1.0]
    """

    def __init__(self, model: torch.nn.Module | Iterable[Any], process_group: Any = None) -> None:
        given = list(model.parameters() if isinstance(model, torch.nn.Module) else model)
        self._agreed: list[dict[str, Any]] = []  # What each group and its tables last both held.
        self._group = getattr(model, "process_group", None) if process_group is None else process_group
        super().__init__(given if given and isinstance(given[0], dict) else [{"params": given}], {})
        if not self.param_groups:
            raise ValueError("The model has no table. Use longtail.torch.Embedding or EmbeddingBag in it.")
        if is_parallel(self._group):
            self._replicas().copy_from_first()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group for each optimizer that the tables among its parameters have."""
        given = param_group["params"]
        by_rule: dict[int, list[Link]] = {}
        for link in dict.fromkeys([given] if isinstance(given, torch.Tensor) else given):
            if isinstance(link, Link):
                by_rule.setdefault(id(link.waiting.table.optimizer), []).append(link)
        if any(id(link.waiting.table.optimizer) in by_rule for link in self._links()):
            raise ValueError("Tables in two groups share one optimizer. Give each its own, for its settings.")
        for links in by_rule.values():
            settings = dict(vars(links[0].waiting.table.optimizer))
            super().add_param_group(settings | param_group | {"params": links})
            self._agreed.append(settings)
        self._claim_tables()

    @torch.compiler.disable
    def zero_grad(self, set_to_none: bool = True) -> None:
        for link in self._links():
            link.waiting.clear()

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        self._agree_on_settings()
        if is_parallel(self._group):
            self._exchange()
            self._replicas().check_equal()
        apply_together(link.waiting for link in self._links())
        self.zero_grad()
        return loss

    def state_dict(self) -> dict[str, Any]:
        """The settings. Each row's state is saved with the row, in the model's ``state_dict``."""
        self._agree_on_settings()
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for saved, own in zip(state_dict["param_groups"], self._agreed, strict=False):
            if missing := [name for name in own if name not in saved]:
                raise ValueError(f"The state is that of another kind of optimizer: it lacks {missing}.")
        self._agree_on_settings()
        super().load_state_dict(state_dict)
        self._agree_on_settings()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_agreed": self._agreed, "_group": self._group}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._claim_tables()

    def _claim_tables(self) -> None:
        for link in self._links():
            link.waiting.exchange = self._exchange

    def _links(self) -> list[Link]:
        return [link for group in self.param_groups for link in group["params"]]

    def _agree_on_settings(self) -> None:
        """Pass on what was changed in a group, as by a scheduler, or in a table's own optimizer."""
        for group, agreed in zip(self.param_groups, self._agreed, strict=True):
            rules = [link.waiting.table.optimizer for link in group["params"]]
            for name, old in agreed.items():
                if group[name] != old:
                    new = group[name].item() if isinstance(group[name], torch.Tensor) else group[name]
                elif (new := getattr(rules[0], name)) != old:
                    group[name] = new
                else:
                    continue
                for rule in rules:
                    setattr(rule, name, new)
                agreed[name] = new

    def _replicas(self) -> Replicas:
        return Replicas([link.waiting for link in self._links()], self._group)

    def _exchange(self) -> None:
        if is_parallel(self._group):
            self._replicas().exchange()
