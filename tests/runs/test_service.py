"""The manual's web service, on loopback."""

import http.client
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import mtl_jax
from mtl_jax.runs.export import export
from tests.runs.helpers import trained, usual
from tests.test_docs import examples


def post(port, body):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("POST", "/", body)
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def test_it_answers_all_tasks_to_several_clients_at_once(tmp_path):
    export(trained(usual()), tmp_path)
    (program,) = examples("predicting.md")
    requests = [["the plot is very good " * size] * size for size in range(1, 9)]
    with subprocess.Popen([sys.executable, "-c", program, tmp_path, "0"], stdout=subprocess.PIPE) as server:
        try:
            port = int(server.stdout.readline().split()[-1])
            with ThreadPoolExecutor(8) as pool:
                replies = list(pool.map(lambda texts: post(port, json.dumps({"texts": texts})), requests))
            refusals = [post(port, body) for body in ("{", "[]", '{"texts": "a"}', '{"texts": [1]}')]
        finally:
            server.kill()
    model = mtl_jax.load(tmp_path)
    for texts, (status, rows) in zip(requests, replies, strict=True):
        assert status == 200
        for task in ("books", "kitchen"):
            wanted = [answer["confidence"] for answer in model.predict(task, texts, confidence=True)]
            assert [row[task]["confidence"] for row in rows] == pytest.approx(wanted, abs=1e-5)
    assert {status for status, _ in refusals} == {400}
