"""RecTools' SASRec: fit on each user's items in order, then rank the next item of each history."""

import time

import numpy as np
import pandas as pd
import torch
from common import FOLDER, SETTINGS, report
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def dataset_of(name: str) -> Dataset:
    """The file has users and items, in the order of the events."""
    users, items = np.load(FOLDER / f"{name}_events.npy")
    moments = pd.to_datetime(np.arange(len(users)), unit="s")
    return Dataset.construct(pd.DataFrame({"user_id": users, "item_id": items, "weight": 1.0, "datetime": moments}))


torch.set_num_threads(1)
torch.manual_seed(0)
model, train, history = SASRecModel(verbose=0, **SETTINGS), dataset_of("train"), dataset_of("history")
started = time.process_time()  # on one thread, this is the time that it takes with nothing else running
model.fit(train)
fit = time.process_time() - started
found = model.recommend(
    history.user_id_map.external_ids, history, 100, filter_viewed=True, on_unsupported_targets="ignore"
)
lists = np.full((history.user_id_map.external_ids.max() + 1, 100), -1)
lists[found["user_id"], found["rank"] - 1] = found["item_id"]
np.save(FOLDER / "sequence_lists.npy", lists)
report(fit=fit)
