import bz2
import gzip
import lzma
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
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "comments without a space": "#made today\n1 20\n#5 6\n20 3000\n%7 8\n3000 1\n",
    "comment with a quote": '# the "best\n' + CLEAN,
    "comment saved by excel": '"# votes, by day",\n' + COMMAS,
    "header in a comment": "# target source\n20 1\n3000 20\n1 3000\n",
    "remark after commas": "1,20 # first, of three\n20,3000\n3000,1\n",
    "networkx with commas": "1,20,{}\n20,3000,{'weight': 3, 'x': 1}\n3000,1,{}\n",
    "database export": "id,follower_id,followee_id\n1,1,20\n2,20,3000\n3,3000,1\n",
    "export with gaps": "id,fan_id,star_id,day\n4,1,20,9\n9,20,3000,9\n7,3000,1,9\n",
    "numbered": "#,a,b\n1,1,20\n2,20,3000\n3,3000,1\n",
    "pandas index, saved twice": "Unnamed: 0,a,b\n0,1,20\n1,20,3000\n2,3000,1\n",
    "r": '"from" "to"\n"1" 1 20\n"2" 20 3000\n"3" 3000 1\n',
    "r subset": '"V1" "V2"\n"8" 1 20\n"2" 20 3000\n"5" 3000 1\n',
    "r unquoted": "a\tb\n1\t1\t20\n2\t20\t3000\n3\t3000\t1\n",
    "numpy": "".join(f"{int(a):.18e} {int(b):.18e}\n" for a, b in EDGES),
    "round numbers from r": "1 20\n20 3e+03\n3000 1\n",
    "weights without a heading": "from,to\n1,20,5\n20,3000,2\n3000,1,1\n",
    "arrows": CLEAN.replace(" ", " -> "),
    "note of several lines": 'a,b,note\n1,20,"one\n\n# two\n5,6,""x"""\n20,3000,\n3000,1,z\n',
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


@pytest.mark.parametrize("name", ["%C3%85land", "#python", "#WOW!", "Room # 12", "set {a}", "C#"])
@pytest.mark.parametrize("separator", [",", "\t", ";"])
@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("top", ["", "from,to\n", "# a comment, with a comma\n"])
def test_an_id_may_look_like_a_comment(save, name, separator, quote, top):
    edges = [(name, "ann"), ("ann", name), (name, name + "3")]
    rows = "".join(f"{quote}{a}{quote},{quote}{b}{quote}\n" for a, b in edges)
    assert edges_in(save((top + rows).replace(",", separator))) == sorted(edges)


def test_every_id_may_be_a_hashtag(save):
    assert edges_in(save("# tags of the day\n#a #b\n#b #c\n")) == [("#a", "#b"), ("#b", "#c")]


@pytest.mark.parametrize(
    ("content", "edges", "notice"),
    [
        ("a,b\n#c,d\n", 2, "line 2, '#c,d', and its like as data"),
        ("a,b\n# c,d\n", 1, "line 2, '# c,d', and its like as comments"),
        ("1,2\n#c,3\n", 1, "line 2, '#c,3', and its like as comments"),
        ("1,7,8\n2,7,9\n3,8,9\n", 3, "column 1 may only number the rows"),
    ],
)
def test_what_could_be_read_either_way_is_pointed_out(save, capsys, content, edges, notice):
    assert len(edges_in(save(content))) == edges
    assert notice in capsys.readouterr().out


@pytest.mark.parametrize(
    "content",
    ['"a" "b"\n"1" "ann" "bob"\n"2" "bob" "cy"\n', ",a,b\n0,ann,bob\n1,bob,cy\n", "ann → bob\nbob → cy\n"],
)
def test_row_numbers_and_arrows_are_no_names(save, content):
    assert edges_in(save(content)) == [("ann", "bob"), ("bob", "cy")]


def test_the_user_chooses_columns_where_the_file_leaves_doubt(save):
    path = save("id,Parent,depth\n1,7,3\n2,7,4\n")
    with pytest.raises(InputError, match=r"'id' may be the source, or only number the rows.*--columns"):
        edges_in(path)
    assert edges_in(path, columns=["id", "parent"]) == [("1", "7"), ("2", "7")]
    assert edges_in(path, columns=["3", "2"]) == [("3", "7"), ("4", "7")]
    with pytest.raises(InputError, match="no column 'child', only 1 to 3, headed id, Parent, depth"):
        edges_in(path, columns=["child", "2"])
    with pytest.raises(InputError, match="must name 2 different"):
        edges_in(path, columns=["1"])
    assert edges_in(save("id,friend,day\n1,7,3\n1,8,3\n")) == [("1", "7"), ("1", "8")]


def test_a_first_row_of_names_is_data_unless_the_user_says_otherwise(save, capsys):
    path = save("ann bob\nbob cat\n")
    assert edges_in(path) == [("ann", "bob"), ("bob", "cat")]
    assert "--header" in capsys.readouterr().out
    assert edges_in(path, header=True) == [("bob", "cat")]
    assert edges_in(save("from to\nto me\n"), header=False) == [("from", "to"), ("to", "me")]


def test_text_ids_are_taken_as_written(save):
    assert edges_in(save("1 01\n01 1X\n"), text_ids=True) == [("01", "1X"), ("1", "01")]


@pytest.mark.parametrize(
    "row",
    [
        "7",
        "7,",
        "7,oops",
        "7,8,9",
        "#REF!,7",
        "1.5,7",
        "1.5e+00,7",
        "1.23457E+11,7",
        "1E+11,7",
        "9.0071992547409930e+15,7",
        "7,\0",
        '7,"8',
        "7," + "8" * 70_000,
    ],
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
        ("1\t20\n20\t3\xa0000\n3\xa0000\t1\n", "line 2: the id .* is no whole number"),
        ("%%MatrixMarket matrix\n3 3 1\n1 2\n", "Matrix Market"),
        ('{"source": "a", "target": "b"}\n', "JSON"),
        ('[\n  ["a", "b"]\n]\n', "JSON"),
        ('["a", "b"]\n["b", "c"]\n', "brackets"),
        ("(1, 2)\n(2, 3)\n", "brackets"),
        ('<?xml version="1.0"?>\n<graphml a="b">\n', "XML"),
        ("digraph G {\na -> b\n}\n", "DOT"),
        ("c a road map\np sp 2 1\na 1 2 9\n", "DIMACS"),
        ("*Vertices 2\n*Arcs 1\n1 2\n", "Pajek"),
        ("a <- b\nb <- c\n", "arrows"),
        ("a -> b, c\nb -> c, d\n", "arrows"),
        ("New York -> Rome\n", "arrows"),
        ("a -> b\nb -> c\nc <- d\n", "line 3: .* is not like the rest"),
        ('a,b\n"c,d\ne,"f"\n', "line 2: opens a quote"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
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
        'id,user,item,review,rating\n1,1,10,"Good.\n\nVery good",4.5\n2,1,7,,3\n3,22,10,"No, #2",1.5\n',
        '"u" "i" "r"\n"1" 1 10 4.5\n"2" 1 7 3\n"3" 22 10 1.5\n',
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


@pytest.mark.parametrize(("first", "words"), [("0,1\n", "as pandas does"), ("4,3\n", "counts the rows")])
def test_a_first_line_of_numbers_that_may_be_no_edge_is_pointed_out(save, capsys, first, words):
    assert len(edges_in(save(first + COMMAS))) == 4
    assert words in capsys.readouterr().out
    assert set(edges_in(save(first + COMMAS), header=True)) == EDGES
    assert words not in capsys.readouterr().out


@pytest.mark.parametrize("one", ["1", "1.000000000000000000e+00"])
def test_an_adjacency_matrix_is_refused_by_name(save, one):
    with pytest.raises(InputError, match="adjacency matrix"):
        edges_in(save("0 1 0\n0 0 1\n1 0 0\n".replace("1", one)))
