import json
import subprocess
import sys

import numpy as np
import pytest
from logs import planted_log

import gcvqae

# Runs in a process of its own, to show that the file needs nothing but onnxruntime.
CLIENT = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
places = {item: place for place, item in enumerate(json.load(open(sys.argv[2])))}
for batch in json.load(sys.stdin):
    padded = numpy.full((len(batch), max(map(len, batch))), -1)
    for row, history in zip(padded, batch):
        row[: len(history)] = [places.get(item, 10**6) for item in history]
    print(json.dumps(session.run(["scores"], {"histories": padded})[0].tolist()))
assert "torch" not in sys.modules
"""
BATCHES = [
    [["c0-1", "c0-2", "c1-3"]],
    [[]],
    [[], ["c3-3"], ["c2-1", "unknown", "c2-2", "c2-1"]],
    [[f"c{user % 4}-{item}" for item in range(user % 15)] for user in range(40)],
]


@pytest.mark.parametrize("name", ["gcvqae", "gcvqae-paper", "mult-vae"])
def test_onnxruntime_gives_the_librarys_scores(name, tmp_path):
    model, path = gcvqae.train(planted_log(), name, epochs=3, device="cpu"), tmp_path / "m.onnx"
    command = [sys.executable, "-c", CLIENT, path, gcvqae.export_onnx(model, path)]
    printed = subprocess.check_output(command, input=json.dumps(BATCHES), text=True)
    for batch, line in zip(BATCHES, printed.splitlines(), strict=True):
        for history, found in zip(batch, json.loads(line), strict=True):
            result = model.recommend(history=history, k=60, include_seen=True)
            expected = dict(zip(result["item_id"], result["score"], strict=True))
            np.testing.assert_allclose(found, [expected[item] for item in model.items], atol=1e-3)
    assert b"site-packages" not in path.read_bytes()


def test_the_command_says_only_what_it_wrote(tmp_path):
    gcvqae.train(planted_log(), "gcvqae", epochs=1).save(tmp_path / "m.gcvqae")
    command = sys.executable, "-m", "gcvqae", "export", "m.gcvqae", "-o", "m.onnx"
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    assert said.splitlines()[-1].startswith("Wrote m.onnx")


def test_a_model_with_no_fixed_graph_is_refused(shop_model, tmp_path):
    with pytest.raises(gcvqae.GcvqaeError, match="cannot be exported"):
        gcvqae.export_onnx(shop_model, tmp_path / "m.onnx")
