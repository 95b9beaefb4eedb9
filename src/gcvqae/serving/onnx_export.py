"""ONNX export. The graph is traced from the model's own scoring, given padded rows in place of sparse ones."""

import json
import logging
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from gcvqae.errors import GcvqaeError, require
from gcvqae.io.files import FilePath, check_output, replacing
from gcvqae.io.text import say
from gcvqae.recommender import Recommender
from gcvqae.support.places import Place, place_of

PADDING = -1
_LARGEST_BYTES = 2**31 - 2**24  # of one protobuf message


@dataclass(frozen=True)
class PaddedRows:
    """The part of `SparseRows` that an exportable model uses. Padding has the value zero."""

    columns: Tensor
    values: Tensor

    @property
    def lengths(self) -> Tensor:
        return (self.values != 0).sum(1)

    def scaled(self, by_column: Tensor) -> PaddedRows:
        return replace(self, values=self.values * by_column[self.columns])

    def unit_rows(self) -> PaddedRows:
        return replace(self, values=nn.functional.normalize(self.values))

    def times(self, table: Tensor) -> Tensor:
        return (self.values[:, None] @ nn.functional.embedding(self.columns, table))[:, 0]


class _Graph(nn.Module):
    """As in the library, repeats and unknown items are passed over, and an empty history gets popularity."""

    def __init__(self, shared: Recommender) -> None:
        super().__init__()
        self.scorer = Recommender(
            shared.saved, torch.device("cpu")
        ).scorer.model  # its arrays are tensors, so it traces
        self.popularity = self.scorer.item_counts / shared.saved.n_users

    def forward(self, histories: Tensor) -> Tensor:
        ordered = nn.functional.pad(histories, (2, 0), value=PADDING).sort(1).values
        given = ordered[:, 1:]
        columns = given.clamp(0, self.scorer.n_items - 1)
        is_used = (given == columns) & (given != ordered[:, :-1])
        likes = PaddedRows(columns, is_used.float())
        return torch.where(likes.lengths[:, None] > 0, self.scorer.score(likes), self.popularity)


def export_onnx(recommender: Recommender, path: FilePath) -> Place:
    """Write the model as ONNX, and its item ids beside it as a JSON list. Returns the path of the ids.

    The input `histories` is int64, batch x length, of places in that list, padded with -1. The output `scores` is
    float32, batch x items. Seen items are not removed. The model is the copy that `Recommender.for_sharing` gives.
    """
    if not recommender.scorer.model.exports_to_onnx:
        raise GcvqaeError(
            f"The model {recommender.options.name} cannot be exported: its scoring has no fixed-shape graph. "
            "Train gcvqae, gcvqae-paper or mult-vae, or use `gcvqae serve`."
        )
    require("onnxscript", "onnx")
    check_output(path, recommender.origin)
    shared = recommender.for_sharing()
    if sum(array.nbytes for name, array in shared.saved.weights.items() if "index." not in name) > _LARGEST_BYTES:
        raise GcvqaeError("The model's weights exceed the 2 GB that one ONNX file can hold.")
    program = _traced(_Graph(shared))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    path = place_of(path)
    ids_path = path.with_name(f"{path.stem}.items.json")
    with replacing(ids_path, recommender.origin) as ids_scratch, replacing(path, recommender.origin) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
        ids_scratch.write_text(json.dumps(shared.items, ensure_ascii=False), encoding="utf-8")
    say(shared.report.notes[-1])
    return ids_path


def _traced(graph: _Graph) -> Any:
    any_size, logger = torch.export.Dim.DYNAMIC, logging.getLogger("torch.onnx")
    level = logger.level
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        logger.setLevel(logging.ERROR)
        try:
            return torch.onnx.export(
                graph.eval(),
                (torch.zeros(2, 3, dtype=torch.int64),),
                input_names=["histories"],
                output_names=["scores"],
                verbose=False,
                dynamic_shapes=({0: any_size, 1: any_size},),
                dynamo=True,
            )
        finally:
            logger.setLevel(level)
