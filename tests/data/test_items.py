import pandas as pd
import pytest

from gcvqae import read
from gcvqae.data.reading.attributes import kind_of, numbers_in
from gcvqae.data.reading.catalogues import read_titles
from gcvqae.data.reading.item_lists import read_item_list
from gcvqae.errors import GcvqaeError


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n2,"Rug, The",Drama|War\n1,Café,Drama\n',
        "id\tname\turl\n2\tRug, The\tx\n1\tCafé\ty\n",
        "2::Rug, The::Drama|War\n1::Café::Drama|Crime\n",
        "2|Rug, The|01-Jan-1995||0\n1|Café|01-Jan-1995||1\n",
        'Description,SKU\n"Rug, The",2\nCafé,1\n',
    ],
)
def test_titles(text, write):
    catalogue = read_titles(write(text))
    assert (catalogue.ids.values.to_pylist(), catalogue.titles.to_pylist()) == (["1", "2"], ["Café", "Rug, The"])


def test_an_items_file_titles_a_log(write):
    events = {"user": ["a", "a"], "item": [3, 1]}
    items = write("1::Café\n2::Rug\n", encoding="latin-1")
    with pytest.raises(GcvqaeError, match="--items-encoding"):
        read(events, items=items)
    log = read(events, items=items, items_encoding="latin-1")
    assert (log.titles.to_pylist(), log.account.files) == (["Café", None, "Rug"], (str(items),))
    assert read(events, items=pd.DataFrame({"id": [3], "name": ["Mug"]})).titles.to_pylist() == [None, "Mug"]
    with pytest.raises(GcvqaeError, match="none of the file's ids"):
        read(events, items=write("8,Mug\n"))


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("item_id\n007\n7\n\n7\n", ["007", "7"]),
        ("book\nFallout 4\nRug, The\n", ["book", "Fallout 4", "Rug, The"]),
        ("Spring range\n\nitem_id\n12\n", ["12"]),
        ("None\n12\n", ["None", "12"]),
        ("Fallout 4", ["Fallout 4"]),
        ("title,sku\nRug,12\n", ["12"]),
        ("item_id\n", []),
    ],
)
def test_a_list_of_items(text, ids, write):
    assert read_item_list(write(text)) == ids


@pytest.mark.parametrize("text", ["user_id,item_id,quantity\n1,5,0\n2,6,1\n", "1,5\n2,6\n", "1 5\n2 6\n"])
def test_a_list_for_each_user(text, write, pairs):
    assert pairs(read_item_list(write(text))) == [("1", "5"), ("2", "6")]


def test_a_row_that_groups_the_columns_of_an_items_file_is_passed_over(write):
    catalogue = read_titles(write("Details,,Values\nitem_id,title,colour\nA1,Mug,red\nB2,Rug,blue\n"))
    assert catalogue.ids.values.to_pylist() == ["A1", "B2"]
    assert catalogue.attributes["colour"].to_pylist() == ["red", "blue"]


@pytest.mark.parametrize(
    ("last_row", "ids"),
    [("Total,,13", ["A1", "B2"]), ("item_id,title,price", ["A1", "B2"]), ("Total,Yoghurt,2", ["A1", "B2", "Total"])],
)
def test_a_total_or_a_repeated_header_is_no_item(last_row, ids, write):
    catalogue = read_titles(write(f"item_id,title,price\nA1,Mug,4\nB2,Rug,9\n{last_row}\n"))
    assert catalogue.ids.values.to_pylist() == ids


def test_an_items_file_may_have_attributes_and_no_titles(write):
    events = {"user": ["a", "a"], "item": ["A1", "B2"]}
    items = write("item_id,colour\nA1,red\nB2,blue\n")
    log = read(events, items=items)
    assert log.titles is None
    assert log.catalogue.attributes["colour"].to_pylist() == ["red", "blue"]


@pytest.mark.parametrize("date", ["2024-01-31", "31/01/2024", "1/31/2024", "31.01.2024", "31 Jan 2024"])
def test_a_date_in_a_catalogue_is_a_number_however_it_is_spelt(date, write):
    added = read_titles(write(f"item_id,title,added\nA1,Mug,{date}\nB2,Rug,\n")).attributes["added"]
    assert (kind_of("added", added), numbers_in(added)[0]) == ("number", 1706659200)
