"""Holds `mtl-jax serve` under many clients, and checks every answer."""

import http.client
import json
import random
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CLIENTS = 32


def under_load(export: Path, texts: list[str], seconds: float) -> str:
    """Returns a sentence on throughput, latency, wrong answers and memory. Each request holds one text."""
    import mtl_jax

    model = mtl_jax.load(export)
    wanted = {text: model.predict_all([text])[0] for text in texts}
    command = [sys.executable, "-m", "mtl_jax", "serve", str(export), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        address = re.search(r":(\d+)/predict", next(iter(server.stderr or ())))
        assert address
        end = time.monotonic() + seconds

        def client(seed: int) -> list[tuple[float, float]]:
            """Returns each request's seconds, and the largest error among its probabilities."""
            connection, choose, records = (
                http.client.HTTPConnection("127.0.0.1", int(address[1])),
                random.Random(seed).choice,
                [],
            )
            while (began := time.monotonic()) < end:
                body = json.dumps({"texts": [text := choose(texts)]})
                connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
                (answer,) = json.load(connection.getresponse())
                errors = [
                    abs(answer[task]["probabilities"][label] - probability)
                    for task, expected in wanted[text].items()
                    for label, probability in expected["probabilities"].items()
                ]
                records.append((time.monotonic() - began, max(errors)))
            return records

        with ThreadPoolExecutor(CLIENTS) as pool:
            clients, memory = [pool.submit(client, seed) for seed in range(CLIENTS)], []
            for _ in range(6):
                time.sleep(seconds / 6)
                memory.append(int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * 4096 / 1e6)
        server.terminate()
    waits, errors = zip(*(record for each in clients for record in each.result()), strict=True)
    percentiles = statistics.quantiles(waits, n=100)
    return (
        f"{CLIENTS} clients for {seconds:.0f} s: {len(waits) / seconds:,.0f} requests a second, median "
        f"{1000 * percentiles[49]:.0f} ms, 99th percentile {1000 * percentiles[98]:.0f} ms. All {len(waits)} "
        f"were answered, within {max(errors):.1g} of the text's probabilities alone. Memory went "
        f"from {memory[0]:.0f} to {memory[-1]:.0f} MB."
    )
