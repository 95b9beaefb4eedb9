"""Real PostgreSQL, MinIO and Spark on loopback, started for the tests. `make test-services` runs these."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from servers import wait_until

PASSWORD = "s3cr@t/pa ss#%zz:?x"  # as pasted, with all that a URL gives a meaning to


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on the PATH")
    return found


@pytest.fixture(scope="session")
def free_port():
    def free_port():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return free_port


@contextmanager
def running(command, is_ready, **settings):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **settings) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_ready())
            assert process.poll() is None, f"{command[0]} did not start"
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def password():
    return PASSWORD


@pytest.fixture(scope="session")
def postgres(free_port):
    """The host and port of a server whose user `shop` has a database of that name."""
    tools = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    port, as_user = str(free_port()), {"user": "nobody"} if os.geteuid() == 0 else {}  # it will not run as root
    with tempfile.TemporaryDirectory() as folder:
        if as_user:
            shutil.chown(folder, "nobody")
        Path(folder, "password").write_text(PASSWORD)
        login = ["-U", "shop", "--pwfile", "password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale"]
        subprocess.run([tools / "initdb", "data", "-N", *login], check=True, capture_output=True, cwd=folder, **as_user)
        address = ["-h", "127.0.0.1", "-p", port]

        def is_ready():
            return subprocess.run([tools / "pg_isready", "-q", *address]).returncode == 0

        with running([tools / "postgres", "-D", "data", "-F", "-k", "", *address], is_ready, cwd=folder, **as_user):
            with_password = os.environ | {"PGPASSWORD": PASSWORD}
            subprocess.run([tools / "createdb", *address, "-U", "shop", "shop"], check=True, env=with_password)
            yield f"127.0.0.1:{port}"


@pytest.fixture(scope="session")
def s3(free_port, tmp_path_factory):
    """Arrow's view of a server that has the bucket `shop`. The environment leads every client there, and only there."""
    from pyarrow.fs import FileSystem

    address = f"127.0.0.1:{free_port()}"
    settings = {
        "MINIO_ROOT_USER": "shop",
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "AWS_ACCESS_KEY_ID": "shop",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/minio/health/cluster", trust_env=False).is_success

    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        with running([program("minio"), "server", tmp_path_factory.mktemp("s3"), "--address", address], is_ready):
            filesystem, _ = FileSystem.from_uri("s3://shop?allow_bucket_creation=true")
            filesystem.create_dir("shop")
            yield filesystem


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    from pyspark.sql import SparkSession

    program("java")
    trap = tmp_path_factory.mktemp("trap")
    (trap / "torch.py").write_text("raise RuntimeError('PyTorch is out of bounds')")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        settings = {
            "spark.master": "local[2]",
            "spark.executorEnv.PYTHONPATH": str(trap),
            "spark.ui.enabled": "false",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.adaptive.enabled": "false",  # or it would give so few rows to one worker
            "spark.sql.session.timeZone": "Asia/Tokyo",
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session
