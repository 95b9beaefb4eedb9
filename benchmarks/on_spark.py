"""Top 100 for every user on local Spark, beside Spark's own ALS: python benchmarks/on_spark.py DATA [--set gowalla]

It needs the `spark` extra and Java. Spark gets Java's vector instructions, and a native BLAS if there is one.
"""

import argparse
import os
import sys
from pathlib import Path

import pyarrow as pa
from harness import WORK, Split, header, row, timed
from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import lit

import gcvqae

K = 100


def make_all(lists: DataFrame) -> None:
    lists.write.format("noop").mode("overwrite").save()


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--set", default="gowalla")
parser.add_argument("--models", type=Path, default=WORK, help="A folder that keeps trained models between runs.")
arguments = parser.parse_args()
split = Split.find(arguments.data, arguments.set, arguments.models.resolve())
log, model = split.train, gcvqae.load(split.model_file("hybrid"))

os.environ["PYSPARK_PYTHON"] = sys.executable
cores = os.cpu_count() or 1
settings = {
    "spark.master": f"local[{cores}]",
    "spark.driver.memory": "8g",
    "spark.driver.extraJavaOptions": "--add-modules=jdk.incubator.vector",
    "spark.sql.shuffle.partitions": str(cores),
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}
with SparkSession.builder.config(map=settings).getOrCreate() as spark:
    ids = {"user_id": log.users.values.take(log.user_indices), "item_id": log.items.values.take(log.item_indices)}
    indices = {"user": log.user_indices, "item": log.item_indices}
    spark.createDataFrame(pa.table(ids | indices)).write.parquet(str(WORK / "events"))
    events = spark.read.parquet(str(WORK / "events"))
    rated = events.withColumn("rating", lit(1.0))
    # The time to score does not depend on how well the factors are fitted.
    peers = {rank: ALS(rank=rank, maxIter=1, implicitPrefs=True).fit(rated) for rank in (64, 256)}
    jobs = {f"Spark ALS, rank {rank}": lambda als=als: als.recommendForAllUsers(K) for rank, als in peers.items()}
    jobs["hybrid"] = lambda: gcvqae.spark.recommend(model, events.select(*ids), k=K)

    header(f"top {K} for {len(log.users):,} users", "first run", "second run")
    for name, make_frame in jobs.items():
        seconds = [timed(lambda make=make_frame: make_all(make()))[1] for _ in range(2)]
        row(name, *(f"{taken:.1f} s" for taken in seconds))
