import json

import networkx
import numpy
import pytest

from freeride_workloads import graph_sgd, pagerank


@pytest.mark.parametrize("damping", [0.85, 0.5])
def test_pagerank_agrees_with_networkx(tmp_path, monkeypatch, damping):
    monkeypatch.setattr(pagerank, "_CHUNK_EDGES", 100)
    # It has dead ends, loops and repeated edges.
    links = [(a * 37 + 5, b * 37 + 5) for a, b in networkx.scale_free_graph(400, seed=1).edges()]
    graph, output = tmp_path / "graph.txt", tmp_path / "new" / "scores.json"
    graph.write_text("".join(f"{a}\t{b}\n" for a, b in links))

    pagerank.main(["--graph", str(graph), "--output", str(output), "--damping", str(damping)])

    expected = networkx.pagerank(networkx.DiGraph(links), damping, tol=1e-13, max_iter=1000)
    assert json.loads(output.read_text()) == pytest.approx({str(n): s for n, s in expected.items()}, abs=1e-9)


def test_pagerank_says_when_it_was_stopped_short(capsys):
    pagerank.main(["--steps", "1"])
    assert "before it converged" in capsys.readouterr().err


def test_a_failed_run_leaves_the_previous_result(tmp_path, refusal):
    graph, output = tmp_path / "graph.txt", tmp_path / "scores.json"
    graph.write_text("1 2\n3\n")
    output.write_text("{}")
    assert f"{graph}, line 2" in refusal(pagerank, "--graph", graph, "--output", output)
    assert output.read_text() == "{}"


def test_unusable_paths_are_refused_before_any_work(tmp_path, refusal):
    assert "No such file" in refusal(pagerank, "--graph", tmp_path / "missing")
    assert "is a folder" in refusal(pagerank, "--output", tmp_path)


@pytest.mark.parametrize("scale", [1, 1000])
def test_graph_sgd_predicts_ratings_that_it_has_not_seen(tmp_path, scale):
    random = numpy.random.default_rng(0)
    truth = scale * (3 + random.normal(size=(80, 2)) @ random.normal(size=(2, 60)))
    seen = random.random(truth.shape) < 0.6
    ratings, output = tmp_path / "ratings.csv", tmp_path / "model.json"
    ratings.write_text("".join(f"u{u},{i * 7},{truth[u, i]}\n" for u, i in numpy.argwhere(seen)))

    graph_sgd.main(["--ratings", str(ratings), "--output", str(output)])

    model = json.loads(output.read_text())

    def rmse(pairs):
        errors = []
        for u, i in pairs:
            user, item = model["users"][f"u{u}"], model["items"][str(i * 7)]
            predicted = (
                model["mean"] + user["bias"] + item["bias"] + numpy.dot(user["factors"], item["factors"])
            )
            errors.append(predicted - truth[u, i])
        return numpy.sqrt(numpy.mean(numpy.square(errors)))

    assert rmse(numpy.argwhere(~seen)) < 0.2 * truth.std()
    assert model["rmse"] == pytest.approx(rmse(numpy.argwhere(seen)), rel=1e-3)


def test_graph_sgd_stays_stable_when_one_item_has_most_ratings(tmp_path):
    ratings, output = tmp_path / "ratings.csv", tmp_path / "model.json"
    ratings.write_text("".join(f"{row % 500},{0 if row % 50 else row},{row % 5}\n" for row in range(10_000)))
    graph_sgd.main(["--ratings", str(ratings), "--output", str(output), "--epochs", "5"])
    assert json.loads(output.read_text())["rmse"] < 0.5
