import gzip
import re
import tracemalloc

import pytest

from freeride_workloads import graphs, tables
from freeride_workloads.errors import InputError

EDGES = {("1", "20"), ("20", "3000"), ("3000", "1")}
CLEAN = "1 20\n20 3000\n3000 1\n"
COMMAS = CLEAN.replace(" ", ",")
RATINGS = [("1", "10", 4.5), ("1", "7", 3.0), ("22", "10", 1.5)]


@pytest.fixture
def save(tmp_path):
    def saved(content):
        path = tmp_path / "input"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


def edges_in(path, **choices):
    edges = graphs.read_edges(path, print, **choices)
    return sorted((edges.nodes[a], edges.nodes[b]) for a, b in zip(edges.sources, edges.targets, strict=True))


SAVED_EDGES = {
    "clean": CLEAN,
    "snap": "# Directed graph\n# FromNodeId\tToNodeId\n" + CLEAN.replace(" ", "\t"),
    "konect": "% asym unweighted\n" + CLEAN,
    "commas": COMMAS,
    "semicolons": CLEAN.replace(" ", ";"),
    "padded": " 1 ,  20\n20, 3000 \n3000 ,1",
    "mixed separators": "1\t20\n20 3000\n3000\t1\n",
    "header": "source,target\n" + COMMAS,
    "unknown header": "voter candidate\n" + CLEAN,
    "header with spaces": "From node,To node\n" + COMMAS,
    "swapped columns": "target,source\n20,1\n3000,20\n1,3000\n",
    "title": "Votes cast\n\nvoter,candidate\n" + COMMAS,
    "joined files": "a,b\n1,20\na,b\n20,3000\n3000,1\n",
    "pandas index": ",a,b\n0,1.0,20\n1,20.0,3000\n2,3000.0,1\n",
    "networkx": "1 20 {}\n20 3000 {'weight': 3, 'x': 1}\n3000 1 {}\n",
    "weights": "1,20,0.5\n20,3000,2\n3000,1,1\n",
    "remark": "1 20 # first\n20 3000\n3000 1\n",
    "quoted": '"1","20"\n"20","3000"\n"3000","1"\n',
    "excel": "\ufeffsep=;\r\n1;20;\r\n;;\r\n20;3000;\r\n3000;1;\r\n",
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "repeated edge": CLEAN + "01 20\n",
    "utf-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(("\ufeffsource;target\r\n" + CLEAN.replace(" ", ";")).encode()),
}


@pytest.mark.parametrize("form", SAVED_EDGES)
def test_an_edge_list_reads_the_same_however_it_was_saved(save, form):
    assert edges_in(save(SAVED_EDGES[form])) == sorted(EDGES)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_ids_may_be_names(save, encoding):
    path = save('from,to\nNew York,Zoë\nZoë,"Paris, Texas"\n'.encode(encoding))
    assert edges_in(path) == [("New York", "Zoë"), ("Zoë", "Paris, Texas")]


def test_a_first_row_of_names_is_data_unless_the_user_says_otherwise(save, capsys):
    path = save("ann bob\nbob cat\n")
    assert edges_in(path) == [("ann", "bob"), ("bob", "cat")]
    assert "--header" in capsys.readouterr().out
    assert edges_in(path, header=True) == [("bob", "cat")]
    assert edges_in(save("from to\nto me\n"), header=False) == [("from", "to"), ("to", "me")]


def test_text_ids_are_taken_as_written(save):
    assert edges_in(save("1 01\n01 1X\n"), text_ids=True) == [("01", "1X"), ("1", "01")]


@pytest.mark.parametrize(
    "row", ["7", "7,", "7,oops", "7,8,9", "#REF!,7", "1.5,7", "7,\0", "7," + "8" * 70_000]
)
def test_a_broken_row_is_named_with_its_line(save, row):
    path = save(f"# comment\n\n{COMMAS}{row}\n1,3000\n")
    with pytest.raises(InputError, match=re.escape(f"{path}, line 6:")):
        edges_in(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows"),
        ("source,target\n", "no rows"),
        (gzip.compress(CLEAN.encode() * 1000)[:-20], "cut short"),
        (b"PK\x03\x04sheet", "spreadsheet"),
        ("%%MatrixMarket matrix\n3 3 1\n1 2\n", "Matrix Market"),
    ],
    ids=["empty", "header only", "cut short", "xlsx", "matrix market"],
)
def test_an_unusable_file_is_named_with_the_cause(save, content, cause):
    path = save(content)
    with pytest.raises(InputError, match=f"{re.escape(str(path))}.*{cause}"):
        edges_in(path)


def test_a_file_past_the_limit_is_refused(save, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="line 3: passes the limit of 2 rows"):
        edges_in(save(CLEAN))


def test_memory_grows_no_faster_than_the_file(save):
    def peak_bytes(rows):
        path = save("".join(f"{row * 10**9} {row // 2 * 10**9}\n" for row in range(rows)))
        tracemalloc.start()
        try:
            graphs.read_edges(path, print)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(10_000) < 12 * peak_bytes(1_000)


@pytest.mark.parametrize(
    "content",
    [
        "1 10 4.5\n1 7 3\n22 10 1.5\n",
        "userId,movieId,rating,timestamp\n1,10,4.5,99\n1,7,3.0,99\n22,10,1.5,99\n",
        "1::10::4.5::99\n1::7::3::99\n22::10::1.5::99\n",
        "Nutzer;Film;Note\r\n1;10;4,5\r\n1;7;3\r\n22;10;1,5\r\n",
        "1 10 4,5\n1 7 3\n22 10 1,5\n",
        "rating\titem_id\tuser_id\n4.5\t10\t1\n3\t7\t1\n1.5\t10\t22\n",
    ],
)
def test_ratings_read_the_same_however_they_were_saved(save, content):
    read = graphs.read_ratings(save(content), print)
    rows = zip(read.users, read.items, read.values, strict=True)
    assert [(read.user_ids[user], read.item_ids[item], value) for user, item, value in rows] == RATINGS


@pytest.mark.parametrize("rating", ["nan", "inf", "good", "", "1,234", "1e99"])
def test_an_unusable_rating_is_named_with_its_line(save, rating):
    with pytest.raises(InputError, match="line 2:"):
        graphs.read_ratings(save(f"1;10;4\n1;7;{rating}\n2;7;1\n"), print)
