"""Seeded mutation fuzzing: python tests/fuzz/run.py model|log|catalogue SECONDS [SEED]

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
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy

import gcvqae
from gcvqae.data.account import Reading
from gcvqae.data.ids import Ids
from gcvqae.data.reading.catalogues import read_titles
from gcvqae.data.reading.item_lists import read_id_list, read_item_list
from gcvqae.data.reading.listed_pairs import read_pairs
from gcvqae.io import tensor_file, version_1

NUMBERS = [0, 1, -1, 2, 7, 255, 2**15, 2**31 - 1, -(2**31), 2**62, 1e30, -1e30, 1e-30, np.nan, np.inf]
VALUES = [*NUMBERS, None, True, "", "x", [], [1, 0], [np.nan, 1], {}, {"a": {}}, [{}]]
CELLS = ["1", "2", "007", "1.5", "1,5", "-1", "inf", "nan", "1e400", "0", "9" * 30, "1.234,5", "-1e308", "²"]
CELLS += ["2024-01-31", "99999999", "20241399", "1700000000", "00:00", "31/01/2024 25:00", "1 Jan 24"]
CELLS += ["2024-01-31T10:00+99:00", "0000-00-00", "1/2/3 4:5 PM"]
CELLS += ["#", "sep=;", "é", "\0", "", '"', '""', " ", "a b", '"x,y"', "'=a", "\ufeff", "{", "x" * 5000]
CELLS += ["user", "item", "Total", "dislike", "refund"]
TYPED_CELLS = [NUMBERS[:10], NUMBERS[10:], [None, True], [b"\xff"], [np.datetime64(10**17, "us")], [{"a": 1}]]
TYPED_CELLS += [[[1], [], None, [None]], [["a", None]], [[0.5, np.nan, 1e38, 0], [0.0] * 4, None], [[[1]]]]
COLUMNS = ["title", "price", "tags", "brand_id", "released", "vector", "", "a=b"]
ATTRIBUTES = ["a|b", "|", "$5", "(5)", "true", "0.1 0.2 0.3 0.4", "[1e99 0.5 nan 0]", "漢字", "one two three four five"]
SIGNS = ["=", "=", "!=", "<", ">=", "==", "", "=|", "<>"]
HEADS = ["", "user,item", "user,item,rating,date", "item,user,qty,title,event", "item_id", "id,name", "user,item,time"]
HEADS += ["order_id,user,item", "user,item,rank", "user,item,date,time"]
READING = [{}] * 6 + [{"header": False}, {"layout": "lists"}, {"min_user_items": 2}, {"separator": "§"}]
READING += [
    {"rating_column": 1},
    {"where": "1!=1"},
    {"date_order": "dmy"},
    {"decimal": "comma"},
    {"encoding": "utf-16"},
]
RELEASED = sorted(Path(__file__).parent.parent.glob("released/*/*.gcvqae"))
OPTIONAL_ARRAYS = ["titles/bytes", "attributes", "histories/times", "events/times", "events/kinds", "events/likes"]


def scrambled(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(content) + 1)
        content[at : at + chance.choice([0, 1, 1, 4])] = chance.randbytes(chance.choice([0, 1, 1, 4]))
    return bytes(content)


def changed_array(array, chance):
    kind = chance.randrange(6)
    if kind == 0:
        return array.astype(chance.choice([np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float64, bool]))
    if kind == 1:
        return chance.choice([array.ravel(), array.ravel()[:0], array.ravel()[1:], array[None], array.T])
    if kind == 2:
        return np.flip(array)
    if array.size:
        places = chance.choice([slice(None), chance.randrange(array.size), chance.randrange(array.size)])
        array.reshape(-1)[places] = np.array(float(chance.choice(NUMBERS))).astype(array.dtype)
    return array


@cache
def saved_again(released, folder):
    """A released model in the present format."""
    return gcvqae.load(released).save(folder / f"{released.parent.name}-{released.name}")


@cache
def with_every_section(folder):
    """Version 1 had no kinds of event, weights or attributes, so none of its files brings them."""
    events = {"user": list("aabbcc"), "item": [1, 2, 2, 3, 1, 3], "time": range(6), "rating": [5, 4, 5, 1, 4, 5]}
    events |= {"event": ["view", "buy", "dislike"] * 2, "quantity": [1, 2, 3] * 2}
    items = {"id": [1, 2, 3, 4], "title": list("wxyz"), "price": [1.5, None, 2, 3], "tags": [["a"], [], None, ["b"]]}
    model = gcvqae.train(gcvqae.read(events, items=items), "popular", device="cpu")
    return model.save(folder / "every-section.gcvqae")


def sound_file(folder, chance):
    released = chance.choice(RELEASED)
    kind = chance.random()
    if kind < 0.4:
        return released
    return saved_again(released, folder) if kind < 0.85 else with_every_section(folder)


def change_something(arrays, metadata, chance):
    name = chance.choice(sorted(arrays))
    record = chance.choice([key for key in ("options", "report", "reading") if key in metadata])
    kind = chance.random()
    if kind < 0.6:
        with np.errstate(all="ignore"):
            arrays[name] = np.array(changed_array(arrays[name], chance), order="C")
    elif kind < 0.65:
        new_name = chance.choice([*sorted(arrays), *OPTIONAL_ARRAYS])
        arrays[new_name] = arrays.pop(name)
    elif kind < 0.9 and metadata[record].startswith('{"'):
        fields = json.loads(metadata[record])
        fields[chance.choice(sorted(fields))] = chance.choice(VALUES)
        metadata[record] = json.dumps(fields)
    else:
        texts = [json.dumps(chance.choice(VALUES)), chance.choice(RELEASED).stem, "[" * 9999]
        metadata[chance.choice(sorted(metadata))] = chance.choice(texts)


def model_file(path, chance):
    """A file of either version with something changed and a fitting checksum, as if someone had crafted it."""
    file = tensor_file.TensorFile(sound_file(path.parent, chance))
    metadata = file.metadata
    checksum = version_1.checksum if metadata["format_version"] == "1" else tensor_file.checksum
    arrays = file.read_all(checksum=checksum)
    for _ in range(chance.choice([1, 1, 2])):
        change_something(arrays, metadata, chance)
    content = safetensors.numpy.save(arrays, metadata | {"checksum": checksum(metadata, arrays)})
    if chance.random() < 0.05:
        content = scrambled(content[:3000], chance) + content[3000:]
    path.write_bytes(content)
    query(gcvqae.load(path))


def query(model):
    items = model.items[:3]
    model.recommend(history=items, variety=0.5)
    model.similar_items(items)
    model.explain(items, history=items[:2])
    list(model.item_attributes())
    json.dumps(model.describe())
    if model.users:
        model.recommend(model.users[:2])
        model.similar_users(model.users[:1])
        list(model.events(model.users[0]))
        model.score([(model.users[0], item) for item in items])
        model.audience(items)
        model.together(items)


def parquet_of(columns):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def pairs_in(path, **options):
    read_pairs(path, Reading(), ("rank", "qty"), **options)


def users_in(path, **_):
    read_id_list(path, "user", Reading(), Ids(pa.array(["1"])))


def log_file(path, chance):
    names = chance.choice(HEADS).split(",")
    separator = chance.choice([",", ";", "\t", " ", "::", "|"])
    width = len(names) if names[0] else chance.randint(1, 4)
    pool = chance.sample(CELLS, chance.randint(1, 6))
    widths = [width if chance.random() < 0.9 else chance.randint(0, 5) for _ in range(chance.randint(0, 5))]
    rows = [chance.choices([*pool, "1", "2"], k=count) for count in widths]
    kind = chance.random()
    if kind < 0.75:
        lines = [separator.join(row) + chance.choice(["\n", "\n", "\r\n", "\r"]) for row in [names, *rows]]
        content = "".join(lines).encode(chance.choice(["utf-8"] * 8 + ["utf-16"]))
        content = gzip.compress(content) if kind < 0.05 else content
    elif kind < 0.87:
        records = [{name: chance.choice([*VALUES, *pool]) for name in names} for _ in rows]
        content = "\n".join(map(json.dumps, records)).encode()
    else:
        content = parquet_of({name: chance.choices(chance.choice([pool, *TYPED_CELLS]), k=len(rows)) for name in names})
    path.write_bytes(scrambled(content, chance) if chance.random() < 0.2 else content)
    reader = chance.choice([gcvqae.read] * 4 + [read_titles, read_item_list, pairs_in, users_in])
    found = reader(path, **chance.choice(READING))
    if isinstance(found, gcvqae.Log):
        json.dumps(found.describe())


@cache
def model_to_describe():
    events = {"user": list("aabbcc"), "item": ["1", "2", "2", "3", "1", "3"]}
    items = {"id": ["1", "2", "3"], "price": [1.5, None, 2], "tags": [["a"], [], ["a", "b"]]}
    return gcvqae.train(gcvqae.read(events, items=items), "content", device="cpu")


def catalogue_and_rules(path, chance):
    """An items file is added to a model, which then follows rules on its columns."""
    names = ["id", *chance.sample(COLUMNS, chance.randint(0, 4))]
    pool = chance.sample([*CELLS, *ATTRIBUTES], chance.randint(1, 5))
    ids = chance.choices(["1", "2", "3", "4", "5", ""], k=chance.randint(0, 6))
    if chance.random() < 0.6:
        lines = [names, *([item, *chance.choices(pool, k=len(names) - 1)] for item in ids)]
        content = "\n".join(map(",".join, lines)).encode()
    else:
        columns = {name: chance.choices(chance.choice([pool, *TYPED_CELLS]), k=len(ids)) for name in names}
        content = parquet_of(columns | {"id": ids})
    path.write_bytes(scrambled(content, chance) if chance.random() < 0.1 else content)
    model = gcvqae.update(model_to_describe(), items=path)
    query(gcvqae.load(model.save(path.with_name("described.gcvqae"))))

    def rule():
        text = chance.choice([*names, "price", "tags", "title"]) + chance.choice(SIGNS) + chance.choice([*pool, "1"])
        return scrambled(text.encode(), chance).decode(errors="surrogateescape") if chance.random() < 0.2 else text

    for _ in range(5):
        with suppress(gcvqae.GcvqaeError):
            model.recommend(
                "a", **{chance.choice(["only", "except_", "max_per"]): [rule(), rule()][: chance.randint(1, 2)]}
            )


def fault_of(error):
    """Its kind, and the last line of ours that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = [frame for frame in frames if frame.filename.endswith(".py") and "site-packages" not in frame.filename][-1]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"


if __name__ == "__main__":
    target = {"model": model_file, "log": log_file, "catalogue": catalogue_and_rules}[sys.argv[1]]
    seconds = float(sys.argv[2])
    seed = int(sys.argv[3]) if len(sys.argv) > 3 else 0
    resource.setrlimit(resource.RLIMIT_DATA, (2**32, 2**32))
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", gcvqae.GcvqaeWarning)
    faulthandler.enable()
    path = Path(tempfile.mkdtemp()) / "input"
    outcomes = Counter()
    deadline = time.monotonic() + seconds
    print(f"Inputs are kept in {path.parent}")
    while time.monotonic() < deadline:
        faulthandler.dump_traceback_later(20, exit=True)
        seed += 1
        try:
            target(path, random.Random(seed))
            outcomes["a result"] += 1
        except gcvqae.GcvqaeError:
            outcomes["a refusal"] += 1
        except Exception as error:
            fault = fault_of(error)
            outcomes[fault] += 1
            if outcomes[fault] == 1:
                print(f"seed {seed}: {fault}: {str(error)[:200]}", flush=True)
                path.with_name(f"seed-{seed}").write_bytes(path.read_bytes())
    print(dict(outcomes))
    sys.exit(len(set(outcomes) - {"a result", "a refusal"}))
