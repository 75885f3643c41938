"""The two ways to go through the data: streamed from its files, or shuffled in memory."""

from collections.abc import Iterator

from longtail.data.batches import Batch
from longtail.data.files import Files
from longtail.models.features import Block
from longtail.training.metrics import Tally
from longtail.training.progress import Keeper, Progress
from longtail.training.rates import even_bounds, streaming_bounds
from longtail.training.reading import read_batches, to_blocks
from longtail.training.reporter import Reporter
from longtail.training.tuning import Plan, shuffled
from longtail.training.upkeep import evict_if_due


def stream(
    progress: Progress,
    files: Files,
    batches: Iterator[Batch],
    keeper: Keeper,
    reporter: Reporter,
    epochs: int,
    *,
    checks_order: bool,
) -> None:
    """``batches`` is the input from its first row, for the first of the epochs that remain."""
    trained = progress.trained
    model, settings = trained.model, trained.settings
    while progress.epoch < epochs:
        tally = Tally(model) if progress.epoch else progress.tally
        for block in to_blocks(model.schema, batches, settings.batch_size or 1, skip=progress.row):
            if not progress.epoch:
                progress.order.add(model.targets(block)[0])
            if checks_order:
                progress.order.check(files.name, finished=False)
            bounds = streaming_bounds(len(block), trained.rows_seen, settings)
            trained.curve.add(
                tally, trained.rows_seen, block, model.learn(block, bounds, again=progress.epoch > 0)
            )
            evict_if_due(model, trained.rows_seen, block)
            progress.row += len(block)
            trained.rows_seen += len(block)
            reporter.progress("Training", (progress.epoch + block.share) / epochs, progress.row, tally.loss)
            keeper.between_blocks(progress)
        if checks_order:
            progress.order.check(files.name, finished=True)
        progress.epoch, progress.row = progress.epoch + 1, 0
        batches = read_batches(model.schema, files, Reporter())


def fit_in_memory(progress: Progress, plan: Plan, block: Block, keeper: Keeper, reporter: Reporter) -> None:
    trained, model = progress.trained, progress.trained.model
    start = trained.rows_seen - progress.epoch * len(block)
    trained.curve.held_out = [[start + epoch * len(block), loss] for epoch, loss in enumerate(plan.losses, 1)]
    while progress.epoch < plan.epochs:
        plan.start_epoch(model.optimizers, progress.epoch)
        rows = shuffled(block, trained.settings.seed or 0, model.step)
        tally = Tally(model) if progress.epoch else progress.tally
        rare = plan.rare if progress.epoch + 1 < plan.epochs else 0
        bounds = even_bounds(len(rows), plan.batch_size)
        scores = model.learn(rows, bounds, rare=rare, again=progress.epoch > 0)
        trained.curve.add(tally, trained.rows_seen, rows, scores)
        progress.epoch += 1
        trained.rows_seen += len(rows)
        reporter.progress("Training", progress.epoch / plan.epochs, progress.epoch * len(rows), tally.loss)
        keeper.between_blocks(progress)
