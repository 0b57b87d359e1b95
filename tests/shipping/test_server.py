"""`mtl-jax serve`, on loopback."""

import asyncio
import http.client
import json
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mtl_jax
from mtl_jax.cli import main
from mtl_jax.errors import UserError
from mtl_jax.shipping.batcher import Batcher
from tests.shipping.models import LONG, assert_same, random_model
from tests.tiny import tiny_config

pytest.importorskip("uvicorn")
pytest.importorskip("onnx")
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    from mtl_jax.shipping.onnx_folder import write_onnx

    folder = tmp_path_factory.mktemp("export")
    write_onnx(random_model(tiny_config(tasks=("books", "brands"))), folder, int8=False)
    return folder


@pytest.fixture(scope="module")
def server(export):
    command = [sys.executable, "-m", "mtl_jax", "serve", export, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        process.port = int(re.search(r"http://127.0.0.1:(\d+)/predict", process.stderr.readline())[1])
        yield process
        process.kill()


def ask(server, body, method="POST", path="/predict", headers=JSON):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    try:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        response = connection.getresponse()
        return response.status, json.load(response)
    finally:
        connection.close()


def test_each_of_many_clients_gets_its_own_answers(server, export):
    requests = [
        {"texts": [LONG[: 3 * size], "half \ud83d"] * (size % 3), "confidence": size % 2 == 0}
        for size in range(96)
    ]
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda request: ask(server, request), requests))
    model = mtl_jax.load(export)
    for request, (status, answers) in zip(requests, replies, strict=True):
        assert status == 200
        assert_same(answers, model.predict_all(request["texts"], confidence=request["confidence"]))


def test_it_describes_itself(server):
    assert ask(server, None, "GET", "/health") == (200, {"status": "ok", "tasks": ["books", "brands"]})
    assert ask(server, None, "GET", "/openapi.json")[1]["paths"].keys() == {"/predict", "/health"}


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("{", 422, "JSON"),
        ("[" * 100_000, 400, "parsing"),
        (b"\xff\xfe\xfa", 400, "parsing"),
        ({"texts": "a"}, 422, "texts: Input should be a valid list"),
        ({"texts": ["a", None]}, 422, "texts.1"),
        ({"texts": ["a"] * 1001}, 422, "at most 1000"),
        ({"texts": ["a"], "tasks": ["book"]}, 400, "Did you mean 'books'"),
    ],
    ids=range(7),
)
def test_a_malformed_request_is_told_why(server, body, status, said):
    got, reply = ask(server, body)
    assert got == status
    assert said in reply["detail"]


def test_an_oversized_request_is_refused_before_its_end(server):
    assert ask(server, None, headers=JSON | {"Content-Length": str(10**9)})[0] == 413
    with socket.create_connection(("127.0.0.1", server.port), 60) as client:
        client.sendall(b"POST /predict HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n")
        client.sendall(b"%x\r\n%s\r\n" % (1_000_001, b" " * 1_000_001))
        assert client.recv(100).startswith(b"HTTP/1.1 413")


def test_a_port_in_use_is_explained(server, export, capsys):
    assert main(["serve", str(export), "--port", str(server.port)]) == 2
    assert "Choose another --port" in capsys.readouterr().err


def test_a_request_in_flight_is_answered_after_sigterm(server):
    body, connection = (
        json.dumps({"texts": [LONG]}).encode(),
        http.client.HTTPConnection("127.0.0.1", server.port),
    )
    connection.request("POST", "/predict", body[:9], JSON | {"Content-Length": str(len(body))})
    assert ask(server, None, "GET", "/health")[0] == 200  # So the first request has been seen too.
    server.send_signal(signal.SIGTERM)
    time.sleep(0.5)
    connection.send(body[9:])
    assert len(json.load(connection.getresponse())) == 1
    connection.close()
    assert server.wait(60) == -signal.SIGTERM


def test_waiting_requests_share_a_call_and_a_mistake_stays_with_its_request():
    calls = []

    class Model:
        def predict_all(self, texts):
            calls.append(texts)
            if "bad" in texts:
                raise UserError("bad")
            return [text.upper() for text in texts]

    async def ask_all(*requests):
        batcher = Batcher(Model())
        return await asyncio.gather(*map(batcher.predict_all, requests), return_exceptions=True)

    assert asyncio.run(ask_all(["a"], ["b", "c"], ["d"])) == [["A"], ["B", "C"], ["D"]]
    assert calls == [["a", "b", "c", "d"]]
    good, bad = asyncio.run(ask_all(["a"], ["bad"]))
    assert (good, type(bad)) == (["A"], UserError)
