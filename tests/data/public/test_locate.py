import concurrent.futures
import dataclasses
import gzip
import io
import random
import zipfile

import pytest

from mtl_jax.data.public import download, find_vectors
from mtl_jax.data.public.locate import PublicFile, locate, zip_member
from mtl_jax.errors import UserError

CONTENT = random.Random(0).randbytes(1 << 20)


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def file(server):
    return PublicFile("set/rows.txt", server.offer("rows.txt", CONTENT))


def test_a_file_is_downloaded_once(server, file, cache):
    assert locate(file) == locate(file) == cache / "public/set/rows.txt"
    assert locate(file).read_bytes() == CONTENT
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "faults",
    [
        ["stall"],
        ["silent"],
        ["truncate"] * 2,
        ["truncate unannounced"],
        ["truncate", "wrong"],
        ["wrong", "error"],
        ["too long"],
    ],
    ids=str,
)
def test_a_passing_fault_is_survived(server, file, faults, monkeypatch):
    if faults[0] in ("stall", "silent"):
        monkeypatch.setattr(download, "TIMEOUTS", (5, 0.4))
    server.faults = list(faults)
    assert locate(file).read_bytes() == CONTENT
    assert not server.faults


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("wrong", "wrong bytes"),
        ("truncate unannounced", "wrong bytes"),
        ("truncate", "Connection broken"),
        ("stall", "timed out"),
        ("error", "503"),
        ("too long", "wrong bytes"),
    ],
)
def test_a_lasting_fault_leaves_no_file_and_says_what_to_put_where(
    server, cache, put, monkeypatch, fault, cause
):
    if fault == "stall":
        monkeypatch.setattr(download, "TIMEOUTS", (5, 0.3))
    file = PublicFile("set/rows.txt", server.offer("rows.txt", CONTENT[:1000]))
    server.faults = [fault] * 100
    with pytest.raises(UserError, match=rf"{cause}.*Get http://127.*put it in \S+/data/set as rows.txt"):
        locate(file)
    assert not (cache / "public/set/rows.txt").exists()
    server.faults = []
    assert locate(file).read_bytes() == CONTENT[:1000]


def test_the_next_mirror_is_tried(server, file):
    remote = dataclasses.replace(file.origin, urls=(file.origin.urls[0] + ".gone", *file.origin.urls))
    assert locate(PublicFile(file.path, remote)).read_bytes() == CONTENT


def test_a_server_that_is_down(server, file):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=r"failed.*\$MTL_JAX_DATA/set"):
        locate(file)


def test_offline_asks_no_server(server, file, monkeypatch):
    monkeypatch.setenv("MTL_JAX_OFFLINE", "1")
    with pytest.raises(UserError, match="MTL_JAX_OFFLINE"):
        locate(file)
    assert not server.requests


def test_many_at_once_download_once(server, file):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: locate(file).read_bytes(), range(4))) == {CONTENT}
    assert len(server.requests) == 1


def test_the_users_copy_comes_first_and_is_taken_as_it_is(file, put):
    locate(file)
    own = put("set/rows.txt", "other bytes")
    assert locate(file) == own


def test_members_share_one_download(server):
    archive = PublicFile("set/all.zip", server.offer("all.zip", zipped({"x/a": "first", "x/b": "second"})))
    assert [locate(zip_member(f"set/{n}", archive, f"x/{n}")).read_text() for n in "ab"] == [
        "first",
        "second",
    ]
    assert len(server.requests) == 1


def test_the_users_archive_is_unpacked_into_the_cache_and_again_when_it_changes(put):
    for text in ("the 1 2\n", "the 3 4 5\n"):
        archive = put("glove/glove.6B.zip", zipped({"glove.6B.50d.txt": text}))
        assert find_vectors("glove.6B.50d").read_text() == text
        assert find_vectors("glove.6B.50d.top100k").read_text() == text
    assert list(archive.parent.iterdir()) == [archive]


@pytest.mark.parametrize(
    ("content", "cause"), [(b"<html>", "cannot be unpacked"), (zipped({"a": ""}), "not hold")]
)
def test_a_bad_archive(put, content, cause):
    put("glove/glove.6B.zip", content)
    with pytest.raises(UserError, match=cause):
        find_vectors("glove.6B.300d")


def test_the_first_words_are_cut_from_a_gzipped_file(put):
    put("glove/glove.6B.50d.txt.gz", gzip.compress(b"a 1\n" * 100_000 + b"b 2\n"))
    assert find_vectors("glove.6B.50d.top100k").read_bytes() == b"a 1\n" * 100_000


def test_vectors_by_name(put):
    assert find_vectors("vectors.txt") is None
    with pytest.raises(UserError, match=r"glove\.6B\.zip.*data/glove.*glove\.6B\.300d\.txt"):
        find_vectors("glove.6B.300d")
    for name in ("glove.840B.300d.txt", "glove.840B.300d.zip"):
        assert put(f"glove/{name}", "") == find_vectors("glove.840B.300d")


def test_real_vectors(real_data):
    with gzip.open(find_vectors("glove.6B.50d.top100k")) as file:
        assert sum(1 for _ in file) == 100_000


def test_a_cache_that_cannot_be_written(file, cache):
    cache.write_text("a file in the way")
    with pytest.raises(UserError, match="MTL_JAX_CACHE"):
        locate(file)
