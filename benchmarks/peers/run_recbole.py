"""One training epoch of a RecBole model, through RecBole's own loader and trainer."""

import sys

import numpy as np
import scipy.sparse
from common import FOLDER, JOB, SETTINGS, TRAIN, report, timed
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.utils import get_model, get_trainer

del sys.argv[1:]  # RecBole reads them as its own
scipy.sparse.dok_matrix._update = lambda matrix, cells: matrix._dict.update(cells)  # its NGCF needs an older SciPy's
(FOLDER / "log").mkdir(exist_ok=True)
columns = "user_id:token\titem_id:token"
np.savetxt(FOLDER / "log/log.inter", np.transpose(TRAIN.nonzero()), "%d", "\t", header=columns, comments="")
everything = {"split": {"RS": [1, 0, 0]}, "group_by": None, "order": "RO", "mode": "full"}
config = Config(
    JOB, "log", config_dict={"data_path": str(FOLDER), "eval_args": everything, "use_gpu": False} | SETTINGS
)
batches = data_preparation(config, create_dataset(config))[0]
trainer = get_trainer(config["MODEL_TYPE"], JOB)(config, get_model(JOB)(config, batches._dataset))
report(epoch=timed(lambda: trainer._train_epoch(batches, 0))[1])
