"""Test AUC of a plain PyTorch version of a deep model: fixed tables of dim 16, Adam, early stopping."""

import argparse
import copy
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

DIM, HIDDEN, BATCH, LONGEST, PATIENCE = 16, (256, 128, 64), 256, 50, 2


def read(path, has_header):
    if path.endswith(".parquet"):
        return pyarrow.parquet.read_table(path)
    with open(path) as file:
        parsing = pyarrow.csv.ParseOptions(delimiter="\t" if "\t" in file.readline() else ",")
    table = pyarrow.csv.read_csv(
        path, pyarrow.csv.ReadOptions(autogenerate_column_names=not has_header), parsing
    )
    return table if has_header else table.rename_columns([f"c{i}" for i in range(table.num_columns)])


def encode(tables, label):
    """Values seen once share a row. Small integers are also numbers, by their standardized logarithm."""
    train, rows = len(tables[0]), pa.concat_tables(tables, promote_options="permissive")
    labels = rows[label].to_pylist()
    found, size = {"ids": [], "numbers": [], "lists": []}, 1  # Row 0 is padding.
    # The item comes first and the history last, which shares its rows.
    for name in sorted(
        set(rows.column_names) - {label}, key=lambda name: (name != "item", name == "history", name)
    ):
        values, is_list = rows[name].to_pylist(), pa.types.is_list(rows[name].type)
        if name != "history":
            counts = pa.compute.value_counts(
                pa.compute.list_flatten(rows[name][:train]) if is_list else rows[name][:train]
            )
            common = [each["values"] for each in counts.to_pylist() if each["counts"] > 1]
            numbering, rare = {value: size + 1 + i for i, value in enumerate(common)}, size
            size += len(common) + 1
        if name == "item":
            items = numbering, rare
        numbering, rare = items if name == "history" else (numbering, rare)
        if is_list:
            lists = [[numbering.get(value, rare) for value in each[-LONGEST:]] or [rare] for each in values]
            longest = max(map(len, lists))
            found["lists"].append(torch.tensor([each + [0] * (longest - len(each)) for each in lists]))
            continue
        found["ids"].append([numbering.get(value, rare) for value in values])
        if pa.types.is_integer(rows[name].type) and name != "item":
            logs = np.arcsinh(np.array(values, float))
            found["numbers"].append(np.nan_to_num((logs - np.nanmean(logs)) / (np.nanstd(logs) + 1e-6)))
    numbers = torch.tensor(np.reshape(found["numbers"], (-1, len(rows))), dtype=torch.float32).T
    targets = torch.tensor([value == max(labels[:1000]) for value in labels], dtype=torch.float32)
    return [torch.tensor(found["ids"]).T, numbers, *found["lists"]], targets, size


def mlp(width, widths, activation):
    return nn.Sequential(
        *(
            part
            for a, b in zip((width, *widths), widths, strict=False)
            for part in (nn.Linear(a, b), activation(b))
        )
    )


class Dice(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.slope = nn.BatchNorm1d(width, affine=False), nn.Parameter(torch.zeros(width))

    def forward(self, x):
        gate = self.norm(x).sigmoid()
        return x * (gate + (1 - gate) * self.slope)


class Model(nn.Module):
    def __init__(self, kind, size, fields, numbers):
        super().__init__()
        self.kind, self.rows, self.weights = kind, nn.Embedding(size, DIM, 0), nn.Embedding(size, 1, 0)
        nn.init.normal_(self.rows.weight[1:], std=0.05 if kind in ("din", "dien") else 0.01)
        nn.init.zeros_(self.weights.weight)
        width = fields * DIM + numbers + DIM * (kind == "dien")
        self.slopes, self.bottom = nn.Linear(numbers + 1, 1), mlp(numbers + 1, (64, DIM), lambda _: nn.ReLU())
        self.crosses = nn.ModuleList(nn.Linear(width, width) for _ in range(2 * (kind == "dcnv2")))
        top = DIM + fields * (fields + 1) // 2 if kind == "dlrm" else width
        self.deep = mlp(top, HIDDEN, Dice if kind in ("din", "dien") else lambda _: nn.ReLU())
        self.score = nn.Linear(HIDDEN[-1] + width * (kind == "dcnv2"), 1)
        self.unit = nn.Sequential(nn.Linear(3 * DIM, 36), nn.PReLU(), nn.Linear(36, 1))
        self.extract, self.evolve = nn.GRU(DIM, DIM, batch_first=True), nn.GRUCell(DIM, DIM)
        self.attention, self.auxiliary = nn.Linear(DIM, DIM, bias=False), 0

    def din(self, past, mask, item):
        item = item[:, None].expand_as(past)
        return (self.unit(torch.cat([past, item, past * item], 2)) * past).sum(1)

    def dien(self, past, mask, item):
        interests = self.extract(past)[0]
        hits, misses = ((interests[:, :-1] * each[:, 1:]).sum(2) for each in (past, past.flip(0)))
        counted = mask[:, 1:] & mask.flip(0)[:, 1:]
        losses = (functional.softplus(-hits) + functional.softplus(misses)) * counted
        self.auxiliary = (losses.sum(1) / counted.sum(1).clamp(1)).mean()
        weights = (interests @ self.attention(item)[..., None]).masked_fill(~mask[..., None], -1e9).softmax(1)
        state = torch.zeros_like(item)
        for step in range(past.shape[1]):
            state = state + weights[:, step] * (self.evolve(interests[:, step], state) - state)
        return torch.cat([state, state * item], 1)

    def forward(self, ids, numbers, *lists):
        fields, interests, ones = self.rows(ids), [], functional.pad(numbers, (0, 1), value=1)
        linear = self.weights(ids).sum(1) + self.slopes(ones)
        if self.kind in ("din", "dien"):
            *lists, past = lists
            interests = [getattr(self, self.kind)(self.rows(past), past > 0, fields[:, 0])]
        for each in lists:
            count = (each > 0).sum(1, keepdim=True)
            fields = torch.cat([fields, (self.rows(each).sum(1) / count)[:, None]], 1)
            linear = linear + self.weights(each).sum(1) / count.sqrt()
        pairs = (fields.sum(1).square() - fields.square().sum(1)).sum(1, keepdim=True) / 2
        if self.kind == "fm":
            return (linear + pairs)[:, 0]
        first = crossed = torch.cat([fields.flatten(1), numbers, *interests], 1)
        for cross in self.crosses:
            crossed = first * cross(crossed) + crossed
        if self.kind == "dlrm":
            fields = torch.cat([self.bottom(ones)[:, None], fields], 1)
            first = torch.cat(
                [fields[:, 0], (fields @ fields.mT)[:, *torch.triu_indices(*fields.shape[1:2] * 2, 1)]], 1
            )
        deep = self.score(torch.cat([self.deep(first), crossed], 1) if self.crosses else self.deep(first))
        return (deep + {"wdl": linear, "deepfm": linear + pairs}.get(self.kind, 0))[:, 0]


def scores(model, inputs, rows):
    with torch.no_grad():
        return torch.cat([model.eval()(*(each[part] for each in inputs)) for part in rows.split(4096)])


parser = argparse.ArgumentParser(description=__doc__)
for argument in ("model", "train", "test", "label"):
    parser.add_argument(argument)
options = parser.parse_args()
torch.manual_seed(0)
torch.set_flush_denormal(True)
tables = [read(path, not options.label[1:].isdigit()) for path in (options.train, options.test)]
inputs, targets, size = encode(tables, options.label)
model = Model(options.model, size, inputs[0].shape[1] + len(inputs) - 2, inputs[1].shape[1])
optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
held, learned = torch.randperm(len(tables[0])).tensor_split([len(tables[0]) // 10])
best, best_epoch, best_state = np.inf, 0, None
for epoch in range(40):
    for part in learned[torch.randperm(len(learned))].tensor_split(len(learned) // BATCH):
        loss = functional.binary_cross_entropy_with_logits(
            model.train()(*(each[part] for each in inputs)), targets[part]
        )
        optimizer.zero_grad()
        (loss + model.auxiliary).backward()
        optimizer.step()
    loss = functional.binary_cross_entropy_with_logits(scores(model, inputs, held), targets[held])
    if loss < best:
        best, best_epoch, best_state = loss, epoch, copy.deepcopy(model.state_dict())
    elif epoch - best_epoch >= PATIENCE:
        break
model.load_state_dict(best_state)
tested = torch.arange(len(tables[0]), len(targets))
print(
    json.dumps(
        {"auc": roc_auc_score(targets[tested], scores(model, inputs, tested)), "epochs": best_epoch + 1}
    )
)
