"""A download continues for as long as it makes progress."""

import os
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import needs
from support.command import call

from hipbuild.base.network.download import download_to, open_session
from hipbuild.base.network.urls import BusyError, UnreachableError

CONTENT = os.urandom(20_000)
HEADERS = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(CONTENT)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr("hipbuild.base.network.download.FIRST_WAIT_SECONDS", 0.001)


def download(url, certificates=None):
    session = open_session(certificates)
    session.trust_env = False
    download_to(url, Path("file"), session, lambda *_: None)
    return Path("file").read_bytes()


@contextmanager
def tls_server(drops=0, cut_after=None):
    """Yield the URL and connections of a server that drops handshakes and ignores ranges."""
    needs.program("openssl")
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem")
    name = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    call("openssl", "req", "-x509", *key, *name, "-out", "certificate.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    connections = []

    def answer(connection):
        connections.append(connection)
        if len(connections) <= drops:
            connection.recv(1 << 16)
            return
        with suppress(OSError), context.wrap_socket(connection, server_side=True) as secure:
            secure.recv(1 << 16)
            secure.sendall(HEADERS + CONTENT[:cut_after])

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection:
                    answer(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"https://127.0.0.1:{listener.getsockname()[1]}/file", connections
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_a_body_may_break_any_number_of_times(server):
    (server.folder / "file").write_bytes(CONTENT)
    server.cut_after = 1000
    assert download(f"{server.url}/file") == CONTENT
    assert [start for _, start in server.requests] == list(range(0, len(CONTENT), 1000))


def test_a_download_fails_if_it_makes_no_progress():
    with tls_server(cut_after=1000) as (url, connections):
        with pytest.raises(BusyError, match="was dropped repeatedly"):
            download(url, "certificate.pem")
        assert len(connections) == 4


def test_a_dropped_handshake_is_retried():
    with tls_server(drops=5) as (url, _):
        assert download(url, "certificate.pem") == CONTENT


def test_dropped_handshakes_are_not_blamed_on_the_certificate():
    with tls_server(drops=99) as (url, _), pytest.raises(BusyError, match="was dropped repeatedly"):
        download(url, "certificate.pem")


def test_an_untrusted_certificate_is_not_retried():
    with tls_server() as (url, connections):
        with pytest.raises(UnreachableError, match="certificate is not trusted"):
            download(url)
        assert len(connections) == 1
