"""How a model's validation figures stand beside those of the plain rules."""

from gcvqae.evaluation.future import MANY_REPEATS, Future
from gcvqae.evaluation.holdout import Holdout, Targets
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.io.report import TrainingReport
from gcvqae.models.options import Options
from gcvqae.models.rules.options import Popular, Recent, Repeat
from gcvqae.models.trainer import Trainer, item_counts_of
from gcvqae.training.trace import Trace


def report_validation(
    report: TrainingReport, trainer: Trainer, evaluation: Evaluation, trace: Trace, validation: Holdout
) -> None:
    tasks: dict[str, Targets] = {validation.task: validation}
    found = {validation.task: {trainer.label: evaluation} | trace.evaluations}
    rules: list[Options] = [Popular()]
    if isinstance(validation, Future):
        others = {words: of_task for words, of_task in trace.tasks.items() if words != validation.task}
        tasks |= {words: validation.tasks[words] for words in others}
        found |= {words: {trainer.label: of_task} for words, of_task in others.items()}
        rules = [Recent(order=validation.order), Repeat(order=validation.order), Popular()]
        if validation.repeat_share >= MANY_REPEATS:
            report.notes.append(
                f"{validation.repeat_share:.0%} of the validation's targets are items that their user had seen "
                "before. Lists leave those out unless you add --include-seen."
            )
    for rule in rules:
        of_rule = rule.build_trainer(trainer.run)
        scorer = of_rule.scorer_of(item_counts_of(validation.train) | of_rule.solve(validation.train), validation.train)
        for words, task in tasks.items():
            says_more = rule.name == Recent.name or (rule.name == Repeat.name and task.queries.include_seen)
            if rule.name not in found[words] and (task is validation or says_more):
                found[words][rule.name] = task.evaluate(scorer)

    figures = {words: {name: each.to_dict() for name, each in by_name.items()} for words, by_name in found.items()}
    report.task, report.validation, report.other_tasks = validation.task, figures.pop(validation.task), figures
    popularity = report.validation[Popular.name]
    if trainer.label != Popular.name and evaluation[DECIDING_METRIC] <= popularity[DECIDING_METRIC]:
        report.notes.append("On the validation users, nothing that was learnt beats recommending popular items.")
