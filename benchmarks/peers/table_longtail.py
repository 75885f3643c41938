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
a = p.parse_args()
lt.set_num_threads(a.threads)
ranks, grad = common.table_inputs(a)
ids = common.scramble(ranks)
table = lt.Table(a.dim, OPTIMIZERS[a.opt]())
before = table.lookup(ids[0])


def step(batch):
    rows = table.lookup(batch)
    table.update(batch, grad)
    return rows


result = common.time_passes(step, list(ids), ids.size, a.seconds, "ids")
assert (table.lookup(ids[0]) != before).any(axis=1).all(), "the table was not updated"
common.report("longtail", lt.__version__, a, **result, keys_held=len(table))
