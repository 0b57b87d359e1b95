"""Google Cloud Storage's JSON API on loopback, as far as gcsfs and TensorStore use it.

It has one bucket, and treats its caller as a Storage Object Admin, who may not look at the bucket itself.
"""

import contextlib
import dataclasses
import http.server
import itertools
import json
import re
import threading
import urllib.parse

BUCKET = "bucket"
_ROUTE = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?/?(.*)")


@dataclasses.dataclass
class Fault:
    """Answers with `status` to the requests that match, after letting `after` of them pass."""

    status: int
    pattern: str
    times: float
    after: int
    hits: int = 0

    def strikes(self, request):
        if self.hits >= self.times or not re.search(self.pattern, request):
            return False
        self.after -= 1
        self.hits += self.after < 0
        return self.after < 0


class Emulator(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.guard, self.generations = threading.Lock(), itertools.count(1)
        self.objects = {}  # Content and generation by name.
        self.faults = []
        self.requests = []  # Such as "gcsfs read run/config.json" or "tensorstore write run/checkpoints/...".
        self.credentials = set()

    def environment(self):
        """Sends every client here, and so too their search for a metadata server, which finds none."""
        address = f"127.0.0.1:{self.server_port}"
        return {
            "STORAGE_EMULATOR_HOST": f"http://{address}",
            "FSSPEC_GCS": json.dumps({"token": "anon"}),
            "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(("GCE_METADATA_ROOT", "GCE_METADATA_HOST", "GCE_METADATA_IP"), address),
        }

    @contextlib.contextmanager
    def failing(self, status, pattern="", times=float("inf"), after=0):
        fault = Fault(status, pattern, times, after)
        self.faults.append(fault)
        try:
            yield fault
        finally:
            self.faults.remove(fault)

    def put(self, name, content):
        self.objects[name] = (content, next(self.generations))

    def files(self, folder):
        with self.guard:
            found = {name: content for name, (content, _) in self.objects.items()}
        return {name[len(folder) + 1 :]: found[name] for name in found if name.startswith(f"{folder}/")}

    def handle_error(self, request, address):
        """A client that was killed has dropped its connections."""

    def answer(self, client, method, url, headers, body):
        """The status, and bytes or JSON, and any headers."""
        query = dict(urllib.parse.parse_qsl(url.query))
        route = _ROUTE.fullmatch(url.path)
        if not route or route[1] != BUCKET:
            return _error(404)
        name = urllib.parse.unquote(route[3]) or query.get("name", "")
        if query.get("uploadType") == "multipart":
            name, body = _parts(headers["Content-Type"], body)
        elif "upload_id" in query:
            name = query["upload_id"]
        elif query.get("uploadType") == "resumable":
            name = json.loads(body)["name"]
        verb = {"POST": "write", "DELETE": "delete"}.get(method) or (
            "read" if query.get("alt") == "media" else "stat" if name else "list"
        )
        request = f"{client} {verb} {name or query.get('prefix', '')}"
        self.requests.append(request)
        if fault := next((fault for fault in list(self.faults) if fault.strikes(request)), None):
            return _error(fault.status)
        if not route[2]:
            return _error(403)
        if verb == "list":
            return 200, self._listing(query)
        generation = str(self.objects.get(name, (None, 0))[1])
        if verb != "write" and name not in self.objects:
            return _error(404)
        if query.get("ifGenerationMatch", generation) != generation:
            return _error(412)
        if query.get("ifGenerationNotMatch") == generation:
            return 304, b""
        if verb == "delete":
            del self.objects[name]
            return 204, b""
        if verb == "read":
            return self._content(name, headers.get("Range"))
        if verb == "write":
            if query.get("uploadType") == "resumable":  # The content follows, here in one piece.
                rest = f"{url.path}?{urllib.parse.urlencode({'upload_id': name})}"
                return 200, b"", {"Location": f"http://127.0.0.1:{self.server_port}{rest}"}
            self.put(name, body)
        return 200, self._metadata(name)

    def _metadata(self, name):
        content, generation = self.objects[name]
        times = dict.fromkeys(("timeCreated", "updated"), "2026-01-01T00:00:00.000Z")
        sizes = {"size": str(len(content)), "generation": str(generation), "metageneration": "1"}
        return {"kind": "storage#object", "bucket": BUCKET, "name": name, **sizes, **times}

    def _listing(self, query):
        prefix, items, folders = query.get("prefix", ""), [], set()
        for name in sorted(self.objects):
            if name.startswith(prefix) and query.get("startOffset", "") <= name < query.get(
                "endOffset", "\uffff"
            ):
                head, slash, _ = name[len(prefix) :].partition("/")
                if slash and query.get("delimiter"):
                    folders.add(f"{prefix}{head}/")
                else:
                    items.append(self._metadata(name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def _content(self, name, wanted):
        content, generation = self.objects[name]
        headers = {"x-goog-generation": generation, "x-goog-metageneration": 1}
        if not wanted:
            return 200, content, headers
        first, last = wanted.removeprefix("bytes=").split("-")
        span = range(len(content))[int(first) : int(last) + 1 if last else None] if first else None
        span = range(len(content))[-int(last) :] if span is None else span
        if not span:
            return _error(416)
        headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(content)}"
        return 206, content[span.start : span.stop], headers


def _error(status):
    return status, {"error": {"code": status, "message": http.HTTPStatus(status).phrase}}


def _parts(content_type, body):
    boundary = re.search(r'boundary="?([^";]+)', content_type)[1].encode()
    _, metadata, content, _ = (b"\n" + body).split(b"\n--" + boundary)
    return json.loads(metadata.partition(b"\n\n")[2])["name"], content.partition(b"\n\n")[2]


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            return  # An upload that was cut off stores nothing.
        client = "tensorstore" if "tensorstore" in self.headers.get("User-Agent", "") else "gcsfs"
        with self.server.guard:
            self.server.credentials |= set(self.headers.get_all("Authorization", ()))
            url = urllib.parse.urlsplit(self.path)
            status, content, *headers = self.server.answer(client, self.command, url, self.headers, body)
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in dict(*headers, **{"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, *arguments):
        pass
