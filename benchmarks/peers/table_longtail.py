"""Table step: longtail's growing table, on 64-bit ids."""

import common

import longtail as lt

OPTIMIZERS = {
    "adagrad": lambda: lt.Adagrad(common.LR),
    "rowwise": lambda: lt.RowwiseAdagrad(common.LR),
    "ftrl": lambda: lt.Ftrl(common.LR, l1=1e-4, l2=1e-4),
}

p = common.table_parser(__doc__)
p.add_argument("--opt", choices=OPTIMIZERS, default="adagrad")
p.add_argument("--through", choices=["numpy", "EmbeddingBag", "Embedding", "jax"], default="numpy")
p.add_argument("--shards", type=int, default=0)
a = p.parse_args()
lt.set_num_threads(a.threads)
ranks, grad = common.table_inputs(a)
ids = common.scramble(ranks)
if a.shards:
    table = lt.distributed.ShardedTable(a.dim, OPTIMIZERS[a.opt](), shards=a.shards)
else:
    table = lt.Table(a.dim, OPTIMIZERS[a.opt]())
before = table.lookup(ids[0])


def through_numpy():
    def step(batch):
        rows = table.lookup(batch)
        table.update(batch, grad)
        return rows

    return step


def through_torch():
    import torch

    torch.set_num_threads(a.threads)
    bag = lt.torch.EmbeddingBag(table, "sum", include_last_offset=True)
    module = bag if a.through == "EmbeddingBag" else lt.torch.Embedding(table)
    offsets = [torch.arange(ids.shape[1] + 1)] if module is bag else []
    sparse, gradient = lt.torch.Optimizer(module), torch.from_numpy(grad)

    def step(batch):
        module(torch.from_numpy(batch), *offsets).backward(gradient)
        sparse.step()

    return step


def through_jax():
    import jax

    @jax.jit
    def forward_and_back(rows, places, gradient):
        out, backward = jax.vjp(lambda rows: lt.jax.gather(rows, places), rows)
        return out, *backward(gradient)

    gradient = jax.device_put(grad)

    def step(batch):
        pulled = lt.jax.pull(table, batch)
        lt.jax.push(pulled, forward_and_back(pulled.rows, pulled.places, gradient)[1])

    return step


step = {"numpy": through_numpy, "jax": through_jax}.get(a.through, through_torch)()
result = common.time_passes(step, list(ids), ids.size, a.seconds, "ids")
if a.shards:
    examples = (1 + (1 + result["passes"]) * a.batches) * a.batch
    result["bytes_per_example"] = [
        n // examples for n in (table.shards.bytes_sent, table.shards.bytes_received)
    ]
assert (table.lookup(ids[0]) != before).any(axis=1).all(), "the table was not updated"
common.report("longtail", lt.__version__, a, **result, keys_held=len(table))
