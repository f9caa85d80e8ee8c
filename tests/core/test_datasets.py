import hashlib
import socket

import pooch
import pytest

from iclab.core import datasets
from iclab.core.errors import CorruptFileError, DownloadError, InputError

NAME, CONTENT = "toy/data.csv", b"input,output\na,b\n"


@pytest.fixture
def publish(monkeypatch, tmp_path):
    monkeypatch.delenv("ICLAB_DATA", raising=False)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path)
    sha256 = hashlib.sha256(CONTENT).hexdigest()
    return lambda url: monkeypatch.setitem(datasets.SOURCES, NAME, datasets.Source(url, sha256))


def test_a_file_is_downloaded_once_and_again_if_the_copy_is_damaged(publish, serve):
    requests = []
    publish(serve(lambda request: requests.append(request.path) or (200, {}, CONTENT)))
    assert datasets.fetch(NAME).read_bytes() == datasets.fetch(NAME).read_bytes() == CONTENT
    assert len(requests) == 1
    datasets.fetch(NAME).write_bytes(b"damaged")
    assert datasets.fetch(NAME).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("response", "error", "message"),
    [
        ((200, {}, b"something else"), CorruptFileError, "wrong checksum"),
        ((404, {}, b""), DownloadError, "could not download"),
        ((200, {"Content-Length": 999}, CONTENT[:5]), DownloadError, "could not download"),
    ],
)
def test_a_bad_download_is_named_and_not_kept(publish, serve, tmp_path, response, error, message):
    publish(serve(lambda _: response))
    with pytest.raises(error, match=message):
        datasets.fetch(NAME)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_refused_connection_points_to_the_offline_folder(publish):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        publish(f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(DownloadError, match="ICLAB_DATA"):
            datasets.fetch(NAME)


def test_the_offline_folder_is_checked_and_never_written(publish, serve, monkeypatch, tmp_path):
    publish(serve(lambda _: (200, {}, CONTENT)))
    monkeypatch.setenv("ICLAB_DATA", str(tmp_path))
    with pytest.raises(DownloadError, match="there is no file"):
        datasets.fetch(NAME)
    assert not list(tmp_path.iterdir())
    path = tmp_path / NAME
    path.parent.mkdir()
    path.write_bytes(b"damaged")
    with pytest.raises(CorruptFileError, match="wrong checksum"):
        datasets.fetch(NAME)
    path.write_bytes(CONTENT)
    assert datasets.fetch(NAME) == path


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(InputError, match="sciq_test"):
        datasets.fetch("nothing")
