import gzip

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from biasvar.cli import reading, spellings
from biasvar.cli.options import parse
from biasvar.cli.problem import make_problem

RNG = np.random.default_rng(0)
HOMES = pd.DataFrame(
    {
        "sold": pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(0, 600, 40), "D"),
        "town": RNG.choice(["Köln", "Paris", "New York, NY"], 40),
        "change": RNG.normal(0, 3, 40).round(2),
        "visits": RNG.integers(500, 9000, 40),
        "price": RNG.uniform(900, 500_000, 40).round(2),
    }
)
HOMES.loc[3, "change"] = np.nan
CLEAN = HOMES.to_csv(index=False)
HEADER, ROWS = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(content, *options, name="homes.csv", target="price"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        options = parse(["diagnose", str(path), "--target", target, *options])
        return make_problem(reading.read_cells(options), decimal=options.decimal)

    return read


def assert_is_homes(problem):
    days = (HOMES["sold"] - pd.Timestamp("1970-01-01")).dt.days
    assert list(problem.X) == ["sold", "town", "change", "visits"]
    assert problem.X["town"].tolist() == HOMES["town"].tolist()
    numbers = problem.X[["sold", "change", "visits"]]
    np.testing.assert_array_equal(numbers, np.c_[days, HOMES["change"], HOMES["visits"]])
    np.testing.assert_array_equal(problem.y, HOMES["price"])
    assert not problem.classify and not problem.warnings


def spelled(sep=",", **spellings):
    columns = {
        name: HOMES[name].map(spell, na_action="ignore") for name, spell in spellings.items()
    }
    return HOMES.assign(**columns).to_csv(index=False, sep=sep)


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def with_cell(name, cell):
    table = HOMES.astype({name: str})
    table.loc[5, name] = cell
    return table


SAME_TABLE = {
    "clean": CLEAN,
    "tabs": HOMES.to_csv(index=False, sep="\t"),
    "decimal commas": HOMES.to_csv(index=False, sep=";", decimal=","),
    "thousands points": spelled(";", change=german, visits=german, price=german),
    "thousands commas": spelled(visits="{:,}".format, price="${:,}".format),
    "brackets": spelled(change=lambda x: f"({-x})" if x < 0 else x),
    "byte-order mark": "\ufeff" + CLEAN,
    "line ends": HEADER + "\r\n" + ROWS,
    "title": "Price\n\n" + CLEAN,
    "padded title": "Sales, 2024,,,\n,,,,\n" + CLEAN,
    "empty rows": HEADER + "\n\n   \n" + ROWS + ",,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "marked gaps": HOMES.to_csv(index=False, na_rep="N/A"),
    "index": HOMES.to_csv(),
    "day first": HOMES.to_csv(index=False, date_format="%d.%m.%Y"),
    "month first": HOMES.to_csv(index=False, date_format="%m/%d/%y %I:%M %p"),
    "named months": HOMES.to_csv(index=False, date_format="%d-%b-%Y"),
    "sum": CLEAN + f",All,,,{HOMES['price'].sum():.2f}\n",
    "total among dates": CLEAN + "Total,,1.5,7,\n",
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_a_file_as_people_save_it_gives_the_clean_table(read, form):
    assert_is_homes(read(SAME_TABLE[form], target="PRICE"))


@pytest.mark.parametrize("form", SAME_TABLE)
def test_the_lenient_reading_alone_gives_the_same(read, form, monkeypatch):
    monkeypatch.setattr(reading._File, "regular_text", lambda _: None)
    assert_is_homes(read(SAME_TABLE[form]))


@pytest.mark.parametrize("form", ["clean", "decimal commas", "byte-order mark", "marked gaps"])
def test_plain_numbers_in_a_regular_file_take_neither_slow_path(read, form, monkeypatch):
    monkeypatch.delattr(reading._File, "any_text")
    monkeypatch.delattr(spellings, "as_numbers")
    assert_is_homes(read(SAME_TABLE[form]))


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("1.5", " n/a", np.nan),
        ("1.5", "1 234.5", 1234.5),
        ("7", "0.25", 0.25),
        ("1,5", "1.234,5", 1234.5),
        ("1,5", "1.234", 1234),
        ("1.5", "2_1", "row 3001 has '2_1'"),
        ("7", "1.234", "may be 1.234 or 1234"),
        ("1,5", "2.5", "one decimal mark"),
        ("1.5", "2.5;9", "row 3001 has more cells"),
    ],
)
def test_a_cell_far_down_is_held_to_the_same_rules(read, first, last, expected):
    text = "price;x\n" + f"3;{first}\n" * 3000 + f"4;{last}\n"
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read(text)
    else:
        np.testing.assert_equal(read(text).X["x"].iloc[-1], expected)


@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1),
    st.sampled_from(["${:,.2f}", "{:.2f} kg", "{:+.12e}", "{:013.2f}"]),
)
def test_a_formatted_amount_reads_back(cents, form):
    values = np.array(cents) / 100
    amounts = spellings.as_amounts(pd.Series(map(form.format, values), dtype=object))
    np.testing.assert_array_equal(amounts["with_point"], values)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_other_encodings_are_named_and_then_read(read, encoding):
    with pytest.raises(ValueError, match=r"not utf-8 text.*--encoding"):
        read(CLEAN.encode(encoding))
    assert_is_homes(read(CLEAN.encode(encoding), "--encoding", encoding))


def test_parquet_and_gzip(read, tmp_path):
    table = duckdb.from_df(HOMES.astype({"town": object}))
    table.write_parquet(str(tmp_path / "homes.parquet"))
    assert_is_homes(read(None, name="homes.parquet"))
    assert_is_homes(read(gzip.compress(CLEAN.encode()), name="homes.csv.gz"))


def test_a_path_may_hold_a_quote(read):
    assert_is_homes(read(CLEAN, name="Ann's homes.csv"))


def test_a_path_is_one_file_and_no_pattern(read):
    read("x,price\n1,2.5\n2,3.5\n", name="year=2024/homes1.csv")
    assert_is_homes(read(CLEAN, name="year=2024/homes[1].csv"))
    with pytest.raises(ValueError, match="does not exist"):
        read(None, name="year=2024/*.csv")


@pytest.mark.parametrize("separator", [";", "\t"])
def test_commas_in_cells_are_not_taken_for_the_separator(read, separator):
    problem = read(
        HOMES[["visits", "price"]].div(8).to_csv(index=False, sep=separator, decimal=",")
    )
    np.testing.assert_array_equal(problem.y, HOMES["price"] / 8)


def test_a_doubled_quote_is_one_quote(read):
    for title in ("", "Report\n"):
        assert read(title + 'size,price\n"5"" wide",1.5\nb,2.5\n').X["size"].iloc[0] == '5" wide'


def test_quotes_and_hashes_far_down_the_file(read):
    text = "tag,price\n" + "a,1.5\n" * 30_000 + '"b, ""c""",2.5\n#d,3.5\n'
    assert read(text).X["tag"].tolist()[-2:] == ['b, "c"', "#d"]


REFUSED = [
    (with_cell("change", "about 3"), "'change' holds numbers, but data row 6 has 'about 3'"),
    (with_cell("change", "3 kg"), "data row 6 has '3 kg'"),
    (with_cell("change", "1,5"), "one decimal mark, but data row 6"),
    (with_cell("change", "inf"), "infinite in data row 6"),
    (with_cell("sold", "soon"), "'sold' holds dates, but data row 6 has 'soon'"),
    (HOMES.assign(sold=["01/02/2024", "03/02/2024"] * 20), "order of day and month"),
    (spelled(visits=lambda v: v if v > 6000 else "not counted"), "'visits' holds numbers"),
    ('x,price\n"1,234",3\n512,4\n', "may be 1234 or 1.234. Pass --decimal"),
    ("x;price\n1.234;3\n512;4\n", "may be 1.234 or 1234. Pass --decimal"),
    (CLEAN + "2024-01-01,Paris, France,1,2,3\n", "row 41 has more cells"),
    (CLEAN.replace("visits", "town", 1), "2 columns .* named 'town'"),
    (CLEAN.replace("price", "prices", 1), "Did you mean 'prices'"),
    (ROWS, "not a column in the table's header"),
    ("x,price\n" + "a,1\n" * 9 + '"b,2\n' + "a,1\n" * 9, "quote"),
    (HEADER, "no rows"),
    ("", "is empty"),
    ("x price\n1 2\n", "reads as one column"),
    (HOMES.assign(price=3), "the same in every row"),
    (HOMES.assign(price=[f"lot {i}" for i in range(40)]), "too many to learn as classes"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[m for _, m in REFUSED])
def test_what_is_ambiguous_or_broken_is_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    text = "x;price\n1.234;3\n512;4\n"
    assert read(text, "--decimal", "comma").X["x"].tolist() == [1234, 512]
    assert read(text, "--decimal", "point").X["x"].tolist() == [1.234, 512]
    dirty = with_cell("change", "about 3")
    assert "about 3" in read(dirty, "--text", "change").X["change"].tolist()
    assert "change" not in read(dirty, "--drop", "Change").X


@pytest.mark.parametrize(
    ("cell", "other", "options", "expected"),
    [
        ("1.234", "0.5", [], 1.234),
        ("1.234", "0,5", [], 1234),
        ("1,234", "0,5", [], 1.234),
        ("1,234", "0.5", [], 1234),
        ("1.234", "0.5", ["--decimal", "comma"], 1234),
    ],
)
def test_another_column_settles_the_decimal_mark(read, cell, other, options, expected):
    problem = read(f"x;z;price\n{cell};{other};3\n512;1;4\n", *options)
    assert problem.X.to_numpy().tolist() == [[expected, 0.5], [512, 1]]


@pytest.mark.parametrize("labels", [["1st", "2nd"], ["SI1", "VS2"], ["10-19", "20-29"]])
def test_labels_with_digits_are_categories_and_said_to_be(read, labels):
    problem = read(HOMES.assign(town=labels * 20))
    assert problem.X["town"].tolist() == labels * 20
    assert "Text, used as categories: 'town'." in problem.notes


def test_rows_with_no_target_are_counted(read):
    problem = read(HOMES.assign(price=["yes", "no", "NA", "None"] * 10))
    assert problem.classify and set(problem.y) == {"yes", "no", "None"}
    assert "Left out 10 rows with no 'price'." in problem.notes


def test_rows_swallowed_by_stray_quotes_are_pointed_out(read):
    [warning] = read('price,tag\n1.5,a\n2.5,"b\n3.5,c\n4.5,5"\n5.5,d\n').warnings
    assert "data row 2 runs over several lines" in warning


def test_long_group_numbers_stay_apart(read):
    problem = read(HOMES.assign(owner=2**60 + np.arange(40) // 2), "--groups", "owner")
    assert problem.groups.nunique() == 20 and "owner" not in problem.X


def test_identifiers_are_left_out_or_pointed_out(read):
    numbers = np.arange(40)
    table = HOMES.assign(homeID=numbers * 7, code=[f"h{n}" for n in numbers], n=numbers)
    problem = read(table.assign(agent_id=numbers // 2))
    assert any("identifiers" in note and "'homeID', 'code'" in note for note in problem.notes)
    assert "homeID" not in problem.X and "code" not in problem.X
    counter, shared = problem.warnings
    assert "--drop n" in counter and "--groups agent_id" in shared


def test_duplicates_matter_only_if_they_straddle_folds(read):
    table = HOMES.assign(site=list("abcd") * 10)
    table = pd.concat([table, table[:3]])
    assert "3 rows of 43 (first, data row 41)" in read(table).warnings[0]
    assert not read(table, "--groups", "site").warnings


def test_a_column_that_gives_the_target_away(read):
    [warning] = read(HOMES.assign(tax=np.log(HOMES["price"]))).warnings
    assert "'tax' gives the target away" in warning
    dear = HOMES["price"] > 250_000
    [warning] = read(HOMES.assign(price=dear, fee=HOMES["visits"].where(dear))).warnings
    assert "'fee' gives the target away" in warning
    assert not read(HOMES.assign(price=dear, same="x").sort_values("price")).warnings


def test_a_code_with_an_underscore_is_not_a_number(read):
    assert set(read(HOMES.assign(block=["1_12", "11_2"] * 20)).X["block"]) == {"1_12", "11_2"}


def test_a_repeated_header_is_left_out(read):
    lines = ROWS.splitlines()
    problem = read("\n".join([HEADER, *lines[:9], HEADER, *lines[9:]]))
    assert_is_homes(problem)
    assert "Left out 1 row repeating the header." in problem.notes


def test_a_few_small_counts_that_add_up_are_not_a_total(read):
    assert len(read(HOMES.assign(price=[0] * 37 + [1, 1, 2])).y) == 40
