"""The download, from a server that each test starts on the loopback address."""

import gzip
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jarilo.data import fashion, fashion_mnist
from jarilo.errors import JariloError
from tests.data.idx_files import assert_is_tiny_mnist, idx_bytes, tiny_mnist

CONTENTS = {name: idx_bytes(array) for name, array in tiny_mnist().items()}
PACKED = {name: gzip.compress(contents) for name, contents in CONTENTS.items()}
FIRST = "train-images-idx3-ubyte"


class Mirrors(BaseHTTPRequestHandler):
    """Serves /MANNER/NAME.gz, well or badly as MANNER says."""

    def do_GET(self):
        _, manner, name = self.path.removesuffix(".gz").split("/")
        self.server.asked.append(name)
        body = b"<html>Please log in</html>" if manner == "portal" else PACKED[name]
        self.send_response(404 if manner == "missing" else 200)
        self.send_header("Content-Length", str(len(body) + (manner == "cut")))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """A function that sets the mirrors, and returns the growing list of names asked of them."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirrors)
    server.asked = []
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    sums = {name: hashlib.md5(contents).hexdigest() for name, contents in PACKED.items()}
    monkeypatch.setattr(fashion, "FILES", sums)
    monkeypatch.setattr(fashion, "DEBIAN_FOLDER", tmp_path / "not installed")

    def serve(*manners):
        mirrors = [f"http://127.0.0.1:{server.server_port}/{manner}/" for manner in manners]
        monkeypatch.setattr(fashion, "MIRRORS", mirrors)
        return server.asked

    yield serve
    server.shutdown()
    server.server_close()


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "cache" / "fashion-mnist"


def test_downloads_once(serve, cached, capsys):
    asked = serve("good")
    assert_is_tiny_mnist(fashion_mnist())
    assert_is_tiny_mnist(fashion_mnist())
    assert (asked, capsys.readouterr().out) == (list(CONTENTS), "")
    assert {path.name: path.read_bytes() for path in cached.iterdir()} == CONTENTS


def test_a_damaged_copy_is_named(serve, cached):
    serve("good")
    fashion_mnist()
    (cached / FIRST).write_bytes(CONTENTS[FIRST][:-1])
    with pytest.raises(JariloError, match=f"cache.*{FIRST} cannot be read"):
        fashion_mnist()


def test_failing_mirrors_give_way_to_the_next(serve):
    serve("missing", "portal", "good")
    assert_is_tiny_mnist(fashion_mnist())


@pytest.mark.parametrize(
    ("manner", "cause"), [("missing", "404"), ("portal", "MD5"), ("cut", "IncompleteRead")]
)
def test_a_failure_is_explained_and_leaves_nothing(serve, cached, manner, cause):
    serve(manner)
    with pytest.raises(JariloError, match=f"(?s)/{manner}/{FIRST}.gz: .*{cause}.*--data"):
        fashion_mnist()
    assert not list(cached.glob("*"))


def test_an_unwritable_cache_is_explained(serve, cached):
    serve("good")
    cached.parent.write_text("a file where the folder should be")
    with pytest.raises(JariloError, match=f"cannot write .*{FIRST}.*JARILO_CACHE"):
        fashion_mnist()


def test_downloads_at_the_same_time_all_succeed(serve, cached):
    serve("good")
    with ThreadPoolExecutor(3) as pool:
        for dataset in pool.map(fashion_mnist, [None] * 3):
            assert_is_tiny_mnist(dataset)
    assert {path.name for path in cached.iterdir()} == set(CONTENTS)
