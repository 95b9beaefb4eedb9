import shlex
import uuid
from pathlib import Path
from urllib.parse import quote

import adbc_driver_postgresql.dbapi as driver
import pytest
from commands import run as run

import gcvqae
from gcvqae import GcvqaeError, read

ANA, BO = str(uuid.UUID(int=1)), str(uuid.UUID(int=2**127))
SETUP = [
    "CREATE TYPE kind AS ENUM ('view', 'purchase')",
    'CREATE TABLE "Events" (user_id uuid, item_id bigint, event kind, quantity numeric, time timestamptz, x point)',
    f"""INSERT INTO "Events" VALUES ('{ANA}', 12345678901, 'view', NULL, '2024-01-31 01:00+01', '(1, 2)'),
        ('{ANA}', 7, 'purchase', 2.5, '2024-02-01 00:00Z', NULL), ('{BO}', 7, 'purchase', 1, NULL, NULL),
        (NULL, 8, 'view', NULL, NULL, NULL)""",
    "CREATE TABLE products (id bigint, title text, tags text[], price numeric, extra jsonb)",
    "INSERT INTO products VALUES (7, 'Mug', '{a,b}', 2.5, '{}'), (9, 'Rug', '{b}', 40, NULL)",
    "CREATE SCHEMA rules",
    "CREATE VIEW rules.recalled AS SELECT 7 AS item_id",
    "CREATE SEQUENCE counter",
]


@pytest.fixture(scope="module")
def url(postgres, password):
    with driver.connect(f"postgresql://shop:{quote(password, safe='')}@{postgres}/shop", autocommit=True) as database:
        for statement in SETUP:
            with database.cursor() as cursor:
                cursor.execute(statement)
    return f"postgresql://shop:{password}@{postgres}/shop"


def test_a_table_with_the_types_of_postgres(url, postgres):
    log = read(url, items=url)
    assert log.users.values.take(log.user_indices).to_pylist() == [ANA, ANA, BO]
    assert log.items.values.take(log.item_indices).to_pylist() == [12345678901, 7, 7]
    assert (log.goal, log.weights[1], log.times[0], log.account.no_user) == ("purchase", 2.5, 1706659200, 1)
    assert log.titles.to_pylist() == ["Mug", None, "Rug"]
    assert log.account.files == (f"postgresql://{postgres}/shop",) * 2
    assert len(read(url.replace("postgresql", "postgresql+psycopg"), table="public.events")) == 3


def test_a_query_and_a_filter(url):
    log = read(url, query="""SELECT user_id, item_id FROM "Events" WHERE event = 'purchase' -- only these""")
    assert log.shape == (2, 1)
    model = gcvqae.train(read(url, items=url), "popular")
    assert 7 not in model.recommend(history=[], deny=f"{url}?table=rules.recalled", only="tags=b")["item_id"]
    with pytest.raises(GcvqaeError, match=r"\?table=NAME"):
        model.recommend(history=[], deny=url)


def test_a_query_cannot_write(url):
    with pytest.raises(GcvqaeError, match="read-only"):
        read(url, query="SELECT nextval('counter') AS user_id, 1 AS item_id")


def test_no_output_holds_the_password(run, url, password, capsys):
    given = shlex.quote(url)
    assert run(f"train {given} -o m.gcvqae --model popular") == 0
    shown = run.said
    assert run(f"inspect {given}") == run(f"update m.gcvqae {given}") == 0
    assert "s3cr" not in shown + run.said + run.printed
    assert b"s3cr" not in Path("m.gcvqae").read_bytes()


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (("s3cr", "wrong-s3cr"), "", "password authentication failed"),
        (("127.0.0.1:", "127.0.0.1:{closed}/shop?application_name="), "", "Connection refused"),
        (("/shop", "/other"), "", "does not exist"),
        (("", ""), "--table nowhere", "There are these tables"),
        (("", ""), "--query 'SELECT nothing FROM products'", '"nothing" does not exist'),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(run, url, free_port, change, options, cause):
    head, _, tail = url.rpartition(change[0]) if change[0] else (url, "", "")
    message = run(f"train {shlex.quote(head + change[1].format(closed=free_port()) + tail)} -o m.gcvqae {options}")
    assert cause in message
    assert not [part for part in ("\n", "s3cr", "pa ss", "%zz") if part in message]
    assert [path.name for path in Path().iterdir()] == ["log.csv"]
