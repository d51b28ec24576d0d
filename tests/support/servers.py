"""Real servers in front of a wheelhouse, on loopback."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager

from support.command import wait_until
from support.needs import program

NGINX = """
daemon off; master_process off; pid pid; error_log stderr;
events {{}}
http {{
  access_log off;
  types {{ text/html html; }}
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {{ listen 127.0.0.1:{port}; {locations} }}
}}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def hipbuild_serving(wheelhouse):
    command = [sys.executable, "-m", "hipbuild", "index", "serve", "--port=0"]
    with subprocess.Popen(
        [*command, "--wheelhouse", wheelhouse], stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            yield re.search(r"http://127\.0\.0\.1:\d+", child.stderr.readline())[0]
        finally:
            child.terminate()
        assert (child.stderr.read(), child.wait()) == ("", 130)


@contextmanager
def nginx_serving(wheelhouse, folder):
    with nginx_running(f'location /lab/ {{ alias "{wheelhouse}/"; }}', folder) as url:
        yield f"{url}/lab"


@contextmanager
def nginx_running(locations, folder):
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX.format(port=port, locations=locations))
    with subprocess.Popen(
        [program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"]
    ) as child:
        try:
            wait_until((folder / "pid").exists)
            yield f"http://127.0.0.1:{port}"
        finally:
            child.terminate()
