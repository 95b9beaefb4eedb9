import pyarrow as pa
import pytest
from logs import assert_same_lists, hurry, lists_by_user, planted_catalogue, planted_pairs, table, timed, walks

import gcvqae
from gcvqae import GcvqaeError
from gcvqae.io.results import Result
from gcvqae.spark import _whole_users

PAIRS = [(int(user[1:]), item) for user, item in planted_pairs()]
EVENTS = timed([*PAIRS, (999, "unknown"), (None, "c0-1")], [place % 8 * 9 for place in range(len(PAIRS) + 2)])


@pytest.fixture(scope="module")
def model():
    with pytest.MonkeyPatch.context() as patch:
        hurry(patch)
        return gcvqae.train(EVENTS.slice(0, len(PAIRS)), items=planted_catalogue(PAIRS))


def collected(frame):
    return Result(frame.toArrow().sort_by([("user_id", "ascending"), ("rank", "ascending")]))


def test_a_spark_frame_is_read(spark):
    frame = spark.createDataFrame(EVENTS).selectExpr(
        "user_id AS `user.id`", "struct(item_id AS sku) AS properties", "timestamp_seconds(timestamp) AS time"
    )
    from_spark, expected = gcvqae.read(frame), gcvqae.read(EVENTS)
    assert (from_spark.users.values, from_spark.items.values) == (expected.users.values, expected.items.values)
    assert from_spark.times.tolist() == expected.times.tolist()


def test_the_lists_are_those_of_one_process(spark, model, monkeypatch):
    events = spark.createDataFrame(EVENTS)
    rules = {"k": 6, "include_seen": True, "variety": 0.2, "except_": "cluster=c3", "max_per": "cluster=4"}
    seen_first = table(PAIRS[::8])
    allowed = table([(f"{user}", f"c{item % 4}-{item // 4}") for user in (*range(200), 999) for item in range(40)])
    expected = model.recommend(history=EVENTS, allow=allowed, deny=[seen_first, ["c0-1"], {5: ["c1-2"]}], **rules)

    to_arrow = type(events).toArrow

    def only_schemas(frame):
        on_driver = to_arrow(frame)
        assert not len(on_driver), "rows reached the driver"
        return on_driver

    with monkeypatch.context() as patch:
        patch.setattr(type(events), "toArrow", only_schemas)
        deny = [spark.createDataFrame(seen_first), ["c0-1"], {5: ["c1-2"]}]
        lists = gcvqae.spark.recommend(model, events, allow=spark.createDataFrame(allowed), deny=deny, **rules)
    assert_same_lists(collected(lists), expected)
    assert lists.columns == expected.table.column_names
    assert lists.selectExpr("spark_partition_id()").distinct().count() == 2


def test_the_workers_of_these_tests_cannot_import_pytorch(spark):
    with pytest.raises(Exception, match="PyTorch is out of bounds"):
        spark.sparkContext.parallelize([0], 1).foreach(lambda _: __import__("torch"))


def test_the_order_of_rows_survives_the_shuffle(spark, tmp_path):
    events = table(walks()).rename_columns(["who", "what"])
    log = gcvqae.read(events, user_column="who", item_column="what", ordered=True)
    model = gcvqae.train(log, "gcvqae-next")
    only_items = spark.createDataFrame(pa.table({"what": ["i3"]}))
    lists = gcvqae.spark.recommend(
        model.save(tmp_path / "m.gcvqae"), spark.createDataFrame(events), k=1, deny=only_items
    )
    assert lists_by_user(collected(lists)) == lists_by_user(model.recommend(history=events, k=1, deny=["i3"]))


def test_a_mistake_is_refused_before_any_job(spark, model):
    events = spark.createDataFrame(EVENTS)
    for frame, options, cause in (
        (EVENTS, {}, "must be a Spark frame"),
        (events, {"only": "colour=red"}, "colour"),
        (events.drop("item_id", "timestamp"), {}, "--item-column"),
        (events.withColumnRenamed("timestamp", "rating"), {}, "min_rating"),
    ):
        with pytest.raises(GcvqaeError, match=cause):
            gcvqae.spark.recommend(model, frame, **options)


def test_a_large_partition_is_taken_in_steps_that_split_no_user(monkeypatch):
    monkeypatch.setattr(gcvqae.spark, "_EVENTS_PER_STEP", 3)
    users = [None, None, *"abbbbbbbccdeef"]
    steps = list(_whole_users(iter(pa.table({"gcvqae user": users}).to_batches(2))))
    found = [step.column(0).to_pylist() for step in steps]
    assert len(found) > 2
    assert [user for step in found for user in step] == users
    assert sum(len(set(step)) for step in found) == len(set(users))
