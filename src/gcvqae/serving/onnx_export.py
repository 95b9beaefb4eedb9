"""ONNX export. The graph is traced from the model's own scoring, given padded rows in place of sparse ones."""

import json
import logging
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gcvqae.errors import GcvqaeError, require
from gcvqae.io.files import FilePath, check_output, replacing
from gcvqae.models.base import Model
from gcvqae.recommender import Recommender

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

    def scaled(self, by_column: Tensor) -> "PaddedRows":
        return replace(self, values=self.values * by_column[self.columns])

    def unit_rows(self) -> "PaddedRows":
        return replace(self, values=nn.functional.normalize(self.values))

    def times(self, table: Tensor) -> Tensor:
        return (self.values[:, None] @ nn.functional.embedding(self.columns, table))[:, 0]


class _Graph(nn.Module):
    """As in the library, repeats and unknown items are passed over, and an empty history gets popularity."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, histories: Tensor) -> Tensor:
        counts = self.model.item_counts
        ordered = nn.functional.pad(histories, (2, 0), value=PADDING).sort(1).values
        given, columns = ordered[:, 1:], ordered[:, 1:].clamp(0, len(counts) - 1)
        used = (given == columns) & (given != ordered[:, :-1]) & (counts[columns] > 0)
        rows: Any = PaddedRows(columns, used.float())
        scores = self.model.score(rows)
        scores = torch.where(counts > 0, scores, scores.amin(1, keepdim=True) - 1)
        return torch.where(rows.lengths[:, None] > 0, scores, counts / self.model.n_users)


def export_onnx(recommender: Recommender, path: FilePath) -> Path:
    """Write the model as ONNX, and its item ids beside it as a JSON list. Returns the path of the ids.

    The input `histories` is int64, batch x length, of places in that list, padded with -1. The output `scores` is
    float32, batch x items. Seen items are not removed. Neither file holds anything about a user.
    """
    model, ids_path = recommender.model, Path(path).with_suffix(".items.json")
    if not model.exports_to_onnx:
        raise GcvqaeError(
            f"The model {model.label} cannot be exported: its scoring has no fixed-shape graph. "
            "Train gcvqae, gcvqae-paper or mult-vae, or use `gcvqae serve`."
        )
    if sum(weight.nbytes for weight in model.parameters()) > _LARGEST_BYTES:
        raise GcvqaeError("The model's weights exceed the 2 GB that one ONNX file can hold.")
    require("onnxscript", "onnx")
    origin = recommender.origin
    check_output(path, origin)
    example, free = torch.zeros(2, 3, dtype=torch.int64, device=model.device), torch.export.Dim.DYNAMIC
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        logger.setLevel(logging.ERROR)
        try:
            program: Any = torch.onnx.export(
                _Graph(model).eval(), (example,), input_names=["histories"], output_names=["scores"], verbose=False,
                dynamic_shapes=({0: free, 1: free},), dynamo=True,
            )  # fmt: skip
        finally:
            logger.setLevel(level)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with replacing(ids_path, origin) as ids_scratch, replacing(path, origin) as scratch:
        scratch.write_bytes(program.model_proto.SerializeToString())
        ids_scratch.write_text(json.dumps(recommender.items, ensure_ascii=False), encoding="utf-8")
    return ids_path
