"""A two-tower retrieval model in JAX: users and their recent items on one side, items on the other.

Needs the jax extra. Run: python examples/two_towers.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import longtail as lt
from longtail.jax import Bags, gather, pool, pull, push

USERS, TOPICS, ITEMS_PER_TOPIC, DIM, BATCH = 2000, 50, 20, 16, 256

draws = np.random.default_rng(0)
user_ids = lt.hash_ids([f"user-{i}" for i in range(USERS)])
item_ids = draws.integers(-(2**63), 2**63, (TOPICS, ITEMS_PER_TOPIC))  # Any 64-bit value is an id.
users, items = (lt.Table(DIM, lt.Adagrad(lr=0.2), seed=seed) for seed in (1, 2))


def clicks():
    """Made-up rows: a user, up to five recent items, and the next one. Each user keeps to one topic."""
    user, lengths = draws.integers(0, USERS, BATCH), draws.integers(0, 6, BATCH)
    recent = item_ids[np.repeat(user % TOPICS, lengths), draws.integers(0, ITEMS_PER_TOPIC, lengths.sum())]
    item = item_ids[user % TOPICS, draws.integers(0, ITEMS_PER_TOPIC, BATCH)]
    return user_ids[user], Bags(recent, np.append(0, lengths.cumsum())), item


def pull_batch(user, recent, item):
    """Outside jit. Both towers read the items' table, so one pull serves them."""
    pulled = {"users": pull(users, user), "items": pull(items, {"recent": recent, "next": item})}
    return (
        pulled,
        jax.tree.map(lambda each: each.rows, pulled),
        jax.tree.map(lambda each: each.places, pulled),
    )


def tower(layers, x):
    return jax.nn.relu(x @ layers[0]) @ layers[1]


def scores(params, rows, places):
    """Every user of the batch against every item of it."""
    user, recent = gather(rows["users"], places["users"]), pool(rows["items"], places["items"]["recent"])
    item = gather(rows["items"], places["items"]["next"])
    return tower(params["user"], jnp.hstack([user, recent])) @ tower(params["item"], item).T


def loss(params, rows, places):
    logits = scores(params, rows, places)
    return optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(BATCH)).sum()


@jax.jit
def step(params, state, rows, places):
    grads, row_grads = jax.grad(loss, argnums=(0, 1))(params, rows, places)
    updates, state = optimizer.update(grads, state)
    return optax.apply_updates(params, updates), state, row_grads


def recall(params):
    """How often a user's next item is among the best ten of a new batch."""
    logits = scores(params, *pull_batch(*clicks())[1:])
    return float(((logits > jnp.diag(logits)[:, None]).sum(axis=1) < 10).mean())


params = {
    name: [
        jnp.asarray(draws.normal(0, rows**-0.5, (rows, columns)))
        for rows, columns in ((width, 64), (64, DIM))
    ]
    for name, width in (("user", 2 * DIM), ("item", DIM))
}
optimizer = optax.adam(0.003)
state = optimizer.init(params)
print(f"Recall at 10 of {BATCH}, untrained: {recall(params):.2f}")
for _ in range(300):
    pulled, rows, places = pull_batch(*clicks())
    params, state, row_grads = step(params, state, rows, places)
    push(pulled, row_grads)
print(f"Recall at 10 of {BATCH}, trained: {recall(params):.2f}")
