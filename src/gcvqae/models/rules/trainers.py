from gcvqae.data.log import Log
from gcvqae.kernels.arrays import Arrays
from gcvqae.models.rules.options import Popular
from gcvqae.models.trainer import Trainer


class PopularTrainer(Trainer[Popular]):
    shares_work = True

    def solve(self, log: Log) -> Arrays:
        return {}  # every model counts its items
