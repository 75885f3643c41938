"""The ``torch.optim.Optimizer`` that steps a model's tables."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist

from longtail.table.pending import apply_together
from longtail.torch.links import Link
from longtail.torch.replicas import Replicas


class Optimizer(torch.optim.Optimizer):
    """Steps each table in a model, or among some parameters, by that table's own optimizer.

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

    def __init__(self, model: torch.nn.Module | Iterable[torch.Tensor], process_group: Any = None) -> None:
        groups: dict[int, dict[str, Any]] = {}
        for link in dict.fromkeys(model.parameters() if isinstance(model, torch.nn.Module) else model):
            if isinstance(link, Link):
                rule = link.waiting.table.optimizer
                groups.setdefault(id(rule), {"params": []})["params"].append(link)
        if not groups:
            raise ValueError("The model has no table. Use longtail.torch.Embedding or EmbeddingBag in it.")
        self._agreed: list[dict[str, Any]] = []  # What each group and its tables last both held.
        self._group = getattr(model, "process_group", None) if process_group is None else process_group
        self._replicas: Replicas | None = None
        super().__init__(list(groups.values()), {})
        if replicas := self._find_replicas():
            replicas.copy_from_first()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        given = param_group["params"]
        links = [each for each in ([given] if isinstance(given, Link) else given) if isinstance(each, Link)]
        if len({id(link.waiting.table.optimizer) for link in links}) != 1:
            raise ValueError("A group must hold the parameters of tables that share one optimizer.")
        settings = dict(vars(links[0].waiting.table.optimizer))
        super().add_param_group(settings | param_group | {"params": links})
        self._agreed.append(settings)
        self._replicas = None
        for link in links:
            link.waiting.has_optimizer = True

    @torch.compiler.disable
    def zero_grad(self, set_to_none: bool = True) -> None:
        for link in self._links():
            link.waiting.clear()

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        self._agree_on_settings()
        if replicas := self._find_replicas():
            replicas.exchange()
            replicas.check_equal()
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
        return super().__getstate__() | {"_agreed": self._agreed, "_group": self._group, "_replicas": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for link in self._links():
            link.waiting.has_optimizer = True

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

    def _find_replicas(self) -> Replicas | None:
        is_parallel = dist.is_available() and dist.is_initialized() and dist.get_world_size(self._group) > 1
        if is_parallel and self._replicas is None:
            self._replicas = Replicas([link.waiting for link in self._links()], self._group)
        return self._replicas if is_parallel else None
