"""Seeded mutation fuzzing: python tests/fuzz/run.py TARGET SECONDS [SEED]

Every input must get a result or a GcvqaeError, within 20 seconds and 4 GB. Each other outcome keeps an input.
"""

import faulthandler
import gzip
import io
import json
import random
import resource
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy

import gcvqae
from gcvqae.data.reading.catalogues import read_catalogue
from gcvqae.data.reading.item_lists import read_item_list
from gcvqae.io import tensor_file

NUMBERS = [0, 1, -1, 2, 7, 255, 2**15, 2**31 - 1, -(2**31), 2**62, 1e30, -1e30, 1e-30, np.nan, np.inf]
VALUES = [*NUMBERS, None, True, "", "x", [], [1, 0], [np.nan, 1], {}, {"a": {}}, [{}]]
CELLS = [
    "1", "2", "007", "1.5", "1,5", "-1", "inf", "nan", "1e400", "2024-01-31", "99999999", "20241399", "1700000000", "0",
    "#", "sep=;", "00:00", "é", "²", "\0", "", '"', '""', " ", "a b", '"x,y"', "31/01/2024 25:00", "1 Jan 24", "user",
    "item", "Total", "'=a", "9" * 30, "2024-01-31T10:00+99:00", "0000-00-00", "1.234,5", "-1e308", "\ufeff", "{",
    "1/2/3 4:5 PM", "x" * 5000,
]  # fmt: skip
HEADS = ["", "user,item", "user,item,rating,date", "item,user,qty,title,event", "item_id", "id,name", "user,item,time"]
READING = [{}] * 6 + [{"header": False}, {"layout": "lists"}, {"min_user_items": 2}, {"separator": "§"}]
READING += [
    {"rating_column": 1},
    {"where": "1!=1"},
    {"date_order": "dmy"},
    {"decimal": "comma"},
    {"encoding": "utf-16"},
]
MODELS = sorted(Path(__file__).parent.parent.glob("released/*/*.gcvqae"))


def scrambled(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        content[at : at + chance.choice([0, 1, 1, 4])] = chance.randbytes(chance.choice([0, 1, 1, 4]))
    return bytes(content)


def changed_array(array, chance):
    if (kind := chance.randrange(6)) == 0:
        return array.astype(chance.choice([np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float64, bool]))
    if kind == 1:
        return chance.choice([array.ravel(), array.ravel()[:0], array.ravel()[1:], array[None], array.T])
    if kind == 2:
        return np.flip(array)
    if array.size:
        places = chance.choice([slice(None), chance.randrange(array.size), chance.randrange(array.size)])
        array.reshape(-1)[places] = np.array(float(chance.choice(NUMBERS))).astype(array.dtype)
    return array


def model_file(path, chance):
    """A released file with something changed and a fitting checksum, as someone who crafts one would make it."""
    arrays, metadata = tensor_file.read(chance.choice(MODELS))
    for _ in range(chance.choice([1, 1, 2])):
        name, key, kind = chance.choice(sorted(arrays)), chance.choice(sorted(metadata)), chance.random()
        if kind < 0.6:
            with np.errstate(all="ignore"):
                arrays[name] = np.array(changed_array(arrays[name], chance), order="C")
        elif kind < 0.65:
            arrays[chance.choice([*sorted(arrays), "titles/bytes", "histories/times"])] = arrays.pop(name)
        elif kind < 0.9 and metadata[key := chance.choice(["options", "report"])].startswith('{"'):
            fields = json.loads(metadata[key])
            metadata[key] = json.dumps(fields | {chance.choice(sorted(fields)): chance.choice(VALUES)})
        else:
            metadata[key] = chance.choice([json.dumps(chance.choice(VALUES)), chance.choice(MODELS).stem, "[" * 9999])
    content = safetensors.numpy.save(arrays, metadata | {"checksum": tensor_file.checksum(metadata, arrays)})
    path.write_bytes(scrambled(content[:3000], chance) + content[3000:] if chance.random() < 0.05 else content)
    model = gcvqae.load(path, "cpu")
    items = model.items[:3]
    model.recommend(history=items, variety=0.5), model.similar_items(items), model.explain(items, history=items[:2])
    json.dumps(model.describe()), model.recommend(model.users[:2]), model.similar_users(model.users[:1])


def log_file(path, chance):
    names, separator = chance.choice(HEADS).split(","), chance.choice([",", ";", "\t", " ", "::", "|"])
    width, pool = len(names) if names[0] else chance.randint(1, 4), chance.sample(CELLS, chance.randint(1, 6))
    widths = [width if chance.random() < 0.9 else chance.randint(0, 5) for _ in range(chance.randint(0, 5))]
    rows, kind = [chance.choices([*pool, "1", "2"], k=count) for count in widths], chance.random()
    if kind < 0.75:
        lines = [separator.join(row) + chance.choice(["\n", "\n", "\r\n", "\r"]) for row in [names, *rows]]
        content = "".join(lines).encode(chance.choice(["utf-8"] * 8 + ["utf-16"]))
        content = gzip.compress(content) if kind < 0.05 else content
    elif kind < 0.87:
        records = [{name: chance.choice([*VALUES, *pool]) for name in names} for _ in rows]
        content = "\n".join(map(json.dumps, records)).encode()
    else:
        kinds = [pool, NUMBERS[:10], NUMBERS[10:], [None, True], [b"\xff"], [[1]], [np.datetime64(10**17, "us")]]
        columns = {name: chance.choices(chance.choice(kinds), k=len(rows)) for name in names}
        pyarrow.parquet.write_table(pa.table(columns), buffer := io.BytesIO())
        content = buffer.getvalue()
    path.write_bytes(scrambled(content, chance) if chance.random() < 0.2 else content)
    found = chance.choice([gcvqae.read] * 4 + [read_catalogue, read_item_list])(path, **chance.choice(READING))
    if isinstance(found, gcvqae.Log):
        json.dumps(found.describe())


if __name__ == "__main__":
    target, seconds, seed = {"model": model_file, "log": log_file}[sys.argv[1]], float(sys.argv[2]), int(*sys.argv[3:])
    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
    warnings.simplefilter("error", RuntimeWarning)
    faulthandler.enable()
    path, outcomes, deadline = Path(tempfile.mkdtemp()) / "input", Counter(), time.monotonic() + seconds
    print(f"Inputs are kept in {path.parent}")
    while time.monotonic() < deadline:
        faulthandler.dump_traceback_later(20, exit=True)
        try:
            target(path, random.Random(seed := seed + 1))
            outcomes["a result"] += 1
        except gcvqae.GcvqaeError:
            outcomes["a refusal"] += 1
        except Exception as error:
            frame = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame[0]][
                -1
            ]
            outcomes[fault := f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"] += 1
            if outcomes[fault] == 1:
                print(f"seed {seed}: {fault}: {str(error)[:200]}", flush=True)
                path.with_name(f"seed-{seed}").write_bytes(path.read_bytes())
    print(dict(outcomes))
    sys.exit(len(set(outcomes) - {"a result", "a refusal"}))
