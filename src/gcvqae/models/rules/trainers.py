from gcvqae.data.log import Log
from gcvqae.models.rules.options import Popular
from gcvqae.models.trainer import Trainer
from gcvqae.scoring.weights import Arrays


class PopularTrainer(Trainer[Popular]):
    shares_work = True

    def solve(self, log: Log) -> Arrays:
        return {}  # every model counts its items
