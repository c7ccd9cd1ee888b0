"""The download, from a server that each test starts on the loopback address."""

import gzip
import hashlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jarilo.data import download, fashion, fashion_mnist
from jarilo.errors import JariloError
from tests.data.idx_files import assert_is_tiny_mnist, idx_bytes, tiny_mnist

CONTENTS = {name: idx_bytes(array) for name, array in tiny_mnist().items()}
FIRST = "train-images-idx3-ubyte"


class Mirrors(BaseHTTPRequestHandler):
    """Serves /MANNER/NAME.gz, well or badly as MANNER says."""

    def do_GET(self):
        _, manner, name = self.path.removesuffix(".gz").split("/")
        self.server.asked.append(name)
        getattr(self, manner)(CONTENTS[name])

    def good(self, contents):
        self.reply(gzip.compress(contents))

    def unmeasured(self, contents):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(gzip.compress(contents))

    def missing(self, contents):
        self.send_error(404)

    def portal(self, contents):
        self.reply(b"<html>Please log in</html>")

    def altered(self, contents):
        self.good(contents[:-1] + bytes([contents[-1] ^ 1]))

    def longer(self, contents):
        self.good(contents + bytes(1_000_000))

    def oversized(self, contents):
        self.reply(bytes(70_000))

    def cut(self, contents):
        self.reply(gzip.compress(contents)[:20], announced=90)

    def garbled(self, contents):
        self.wfile.write(b"no status line\r\n")

    def silent(self, contents):
        self.server.finished.wait(30)

    def stalled(self, contents):
        self.cut(contents)
        self.silent(contents)

    def reply(self, body, announced=None):
        self.send_response(200)
        self.send_header("Content-Length", str(announced or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """A function that sets the mirrors, and returns the growing list of names asked of them."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirrors)
    server.asked, server.finished = [], threading.Event()
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    files = [
        download.RemoteFile(name, len(contents), hashlib.sha256(contents).hexdigest())
        for name, contents in CONTENTS.items()
    ]
    monkeypatch.setattr(fashion, "FILES", files)
    monkeypatch.setattr(fashion, "DEBIAN_FOLDER", tmp_path / "not installed")
    for variable in ["FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"]:
        monkeypatch.delenv(variable, raising=False)

    def serve(*manners):
        mirrors = [f"http://127.0.0.1:{server.server_port}/{manner}/" for manner in manners]
        monkeypatch.setattr(fashion, "MIRRORS", mirrors)
        return server.asked

    yield serve
    server.finished.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def cached(tmp_path):
    return tmp_path / "cache" / "fashion-mnist"


@pytest.mark.parametrize("manner", ["good", "unmeasured"])
def test_downloads_once(serve, cached, manner):
    asked = serve(manner)
    assert_is_tiny_mnist(fashion_mnist())
    assert_is_tiny_mnist(fashion_mnist())
    assert asked == list(CONTENTS)
    assert {path.name: path.read_bytes() for path in cached.iterdir()} == CONTENTS


@pytest.mark.parametrize("damaged", [b"", CONTENTS[FIRST][:-4] + b"same"], ids=["empty", "altered"])
def test_a_damaged_copy_alone_is_fetched_again(serve, cached, damaged):
    asked = serve("good")
    fashion_mnist()
    (cached / FIRST).write_bytes(damaged)
    assert_is_tiny_mnist(fashion_mnist())
    assert asked == [*CONTENTS, FIRST]


def test_failing_mirrors_give_way_to_the_next(serve):
    serve("missing", "altered", "good")
    assert_is_tiny_mnist(fashion_mnist())


@pytest.mark.parametrize(
    ("manner", "cause"),
    [
        ("missing", "404: Not Found"),
        ("portal", "Not a gzipped file"),
        ("altered", "SHA-256"),
        ("longer", "SHA-256"),
        ("oversized", "Not a gzipped file"),
        ("cut", "ended before the end"),
        ("garbled", "no status line"),
        ("silent", "timed out"),
        ("stalled", "timed out"),
    ],
)
def test_a_failure_is_explained_and_leaves_nothing(serve, cached, monkeypatch, manner, cause):
    if cause == "timed out":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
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


def test_progress_is_plain_lines_off_a_terminal(serve, capsys):
    serve("good")
    fashion_mnist()
    printed, size = capsys.readouterr(), len(gzip.compress(CONTENTS[FIRST]))
    assert printed.out == ""
    lines = printed.err.splitlines()
    assert lines[0] == f"Downloading {fashion.MIRRORS[0]}{FIRST}.gz"
    assert re.match(f"{FIRST} .* {size}/{size} bytes", lines[1])
    assert "\x1b" not in printed.err


def test_progress_is_a_bar_on_a_terminal(serve, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    serve("good")
    fashion_mnist()
    printed, size = capsys.readouterr(), len(gzip.compress(CONTENTS[FIRST]))
    assert printed.out == ""
    assert f"{size}/{size} bytes" in printed.err
