"""SeaweedFS, a real S3 server, on loopback."""

import json
import os
import subprocess
from contextlib import contextmanager

from support.command import wait_until
from support.needs import program, succeeds
from support.servers import free_port

ACCESS_KEY, SECRET_KEY = "publisher", "secret-of-the-publisher"
IDENTITIES = [
    {"name": "anonymous", "actions": ["Read"]},
    {
        "name": "publisher",
        "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
        "actions": ["Admin", "Read", "Write", "List"],
    },
]


def rclone_settings(endpoint):
    """Return the variables that configure the remote `store`."""
    settings = {
        "TYPE": "s3",
        "PROVIDER": "Other",
        "ENDPOINT": endpoint,
        "ACCESS_KEY_ID": ACCESS_KEY,
        "SECRET_ACCESS_KEY": SECRET_KEY,
    }
    return {f"RCLONE_CONFIG_STORE_{name}": value for name, value in settings.items()}


@contextmanager
def s3_serving(directory, bucket):
    """Yield the endpoint of a server with one empty bucket, which anyone may read."""
    weed, rclone = program("weed"), program("rclone")
    directory.mkdir()
    (directory / "s3.json").write_text(json.dumps({"identities": IDENTITIES}))
    services = ("master", "volume", "filer", "s3")
    ports = {f"{name}.port{kind}": free_port() for name in services for kind in ("", ".grpc")}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    command = [
        *(weed, "server", "-ip=127.0.0.1", "-dir=.", "-master.volumeSizeLimitMB=16"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    environment = os.environ | rclone_settings(endpoint)
    with subprocess.Popen(command, cwd=directory) as server:
        try:
            wait_until(lambda: succeeds(rclone, "mkdir", f"store:{bucket}", env=environment))
            yield endpoint
        finally:
            server.kill()
