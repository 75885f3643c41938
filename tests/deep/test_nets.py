"""Each model's function beside its paper's formulas, written for one row at a time."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from longtail.models.nets import Inputs, Net
from longtail.models.nets.dien import gru
from longtail.models.nets.inputs import Arrays
from longtail.training.building import function_named

ROWS, FIELDS, DIM, LONGEST = 4, 3, 4, 5
draws = np.random.default_rng(0)
LENGTHS = np.array([1, 5, 3, 2])
LINEAR, EMBEDDED, PAST, NUMBERS = (
    draws.normal(0, 0.5, shape).astype(np.float32)
    for shape in (ROWS, (ROWS, FIELDS + 1, DIM), (ROWS, LONGEST, DIM), (ROWS, 2))
)
PAST *= (np.arange(LONGEST) < LENGTHS[:, None])[..., None]


class Row:
    def __init__(self, row, params, averages):
        self.linear, self.fields, self.bins = LINEAR[row], EMBEDDED[row, :FIELDS], EMBEDDED[row, FIELDS:]
        self.past, self.item, self.numbers = PAST[row, : LENGTHS[row]], self.fields[0], NUMBERS[row] / 4
        self.flat, self.p, self.averages = np.append(self.fields, self.numbers), params, averages

    def layer(self, name, x):
        weights = np.vstack([self.p[own] for own in sorted(self.p) if own.startswith(f"{name}/weights")])
        return x @ weights + self.p[f"{name}/bias"]

    def mlp(self, name, x, dice=False):
        for own in (f"{name}/0", f"{name}/1"):
            x = self.layer(own, x)
            if dice:
                gate = expit((x - self.averages[f"{own}/mean"]) / np.sqrt(self.averages[f"{own}/variance"]))
                x = gate * x + (1 - gate) * self.p[f"{own}/slope"] * x
            else:
                x = np.maximum(x, 0)
        return x

    def dots(self, vectors):
        return [a @ b for a, b in itertools.combinations(vectors, 2)]

    def fm(self):
        return self.linear + sum(self.dots([*self.fields, *self.bins]))

    def wdl(self):
        return self.linear + self.layer("score", self.mlp("deep", self.flat))

    def deepfm(self):
        return self.wdl() + sum(self.dots(self.fields))

    def dcnv2(self):
        x = self.flat
        for layer in range(2):
            x = self.flat * self.layer(f"cross/{layer}", x) + x
        return self.layer("score", np.append(x, self.mlp("deep", self.flat)))

    def dlrm(self):
        bottom = self.mlp("bottom", self.numbers) + self.p["bottom/offset"]
        return self.layer("score", self.mlp("top", np.append(bottom, self.dots([bottom, *self.fields]))))

    def din(self):
        interest = 0
        for past in self.past:
            unit = self.layer("interest0/past", np.append(past, 16 * past * self.item))
            unit += self.layer("interest0/item", self.item)
            unit = np.where(unit > 0, unit, self.p["interest0/slope"] * unit)
            interest += self.layer("interest0/weight", unit) * past
        return self.layer("score", self.mlp("deep", np.append(self.flat, interest), dice=True))

    def states(self, name, steps, openings):
        state = np.zeros(DIM)
        for step, opening in zip(steps, openings, strict=True):
            x = np.split(self.p[f"{name}/input"] @ step + self.p[f"{name}/bias"], 3)
            h = np.split(self.p[f"{name}/state"] @ state, 3)
            update = opening * expit(x[0] + h[0])
            yield (state := (1 - update) * state + update * np.tanh(x[2] + expit(x[1] + h[1]) * h[2]))

    def dien(self):
        interests = np.array(list(self.states("interest0/extract", self.past, np.ones(len(self.past)))))
        attention = softmax(interests @ self.p["interest0/attention"] @ self.item)
        *_, last = self.states("interest0/evolve", interests, attention)
        return self.layer(
            "score", self.mlp("deep", np.hstack([self.flat, last, last * self.item]), dice=True)
        )


def inputs():
    arrays = Arrays(*map(jnp.asarray, (LINEAR, EMBEDDED, PAST[None], LENGTHS[None], NUMBERS)))
    return Inputs(arrays, ["item", "b", "c"], ["item"], set())


@pytest.mark.parametrize("name", ["fm", "wdl", "deepfm", "dcnv2", "dlrm", "din", "dien"])
def test_a_model_follows_its_formulas(name):
    made, function = Net((6, 3), {}, {}, seed=0), function_named(name)
    function(inputs(), made)
    params = {own: draws.normal(0, 0.7, each.shape).astype(np.float32) for own, each in made.params.items()}
    averages = {own: draws.uniform(0.5, 1, each.shape) for own, each in made.averages.items()}
    expected = [getattr(Row(row, params, averages), name)() for row in range(ROWS)]
    np.testing.assert_allclose(
        function(inputs(), Net((6, 3), params, averages)), np.ravel(expected), 1e-4, 1e-4
    )


def test_the_gru_is_pytorchs():
    net, steps = Net((), {}, {}, seed=0), jnp.asarray(PAST.transpose(1, 2, 0))
    ours, theirs = gru("g", steps, jnp.ones((LONGEST, ROWS)), net), torch.nn.GRU(DIM, DIM, batch_first=True)
    state = {"bias_hh_l0": torch.zeros(3 * DIM)}
    for own, name in (("input", "weight_ih_l0"), ("state", "weight_hh_l0"), ("bias", "bias_ih_l0")):
        update, reset, new = np.split(net.params[f"g/{own}"], 3)
        state[name] = torch.from_numpy(
            np.concatenate([reset, -update, new])
        )  # Its update gate keeps the old.
    theirs.load_state_dict(state)
    np.testing.assert_allclose(ours.transpose(2, 0, 1), theirs(torch.from_numpy(PAST))[0].detach(), atol=1e-5)


def test_a_batchs_mean_leaves_out_its_padding():
    net = Net((), {}, {"m": jnp.full(1, 10.0)}, weights=jnp.array([1.0, 3, 0]), count=1)
    assert net.mean("m", jnp.array([[1.0], [3], [100]])) == 2 and net.averages["m"] == 6
