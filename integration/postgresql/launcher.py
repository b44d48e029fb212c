"""A PostgreSQL server, and PgBouncer before it, of our own on free loopback ports."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from integration.ports import reserved_port

USER = "cloudsync"


def program(name):
    """Debian keeps the server's programs off the PATH. None if it is not installed."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    folders = [*map(str, reversed(versions)), os.environ.get("PATH", ""), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders))


class Daemon:
    """Runs in a folder of its own, and as nobody if we are root, whom both programs refuse."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="cloudsync-pg-"))
        self.reservation = ExitStack()
        self.port = self.reservation.enter_context(reserved_port())
        self.process = None
        self.options = {"cwd": self.folder, "env": {"LC_ALL": "C", "PATH": os.defpath}}
        if os.geteuid() == 0:
            import pwd

            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __enter__(self):
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.stop()
        self.reservation.close()
        shutil.rmtree(self.folder)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o644)  # Its folder is private.

    def start(self):
        path = self.folder / "log"
        with path.open("w") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, **self.options)
        while not any(line in path.read_text() for line in self.ready):
            if self.process.poll() is not None:
                raise RuntimeError(path.read_text())
            time.sleep(0.01)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            self.process = None

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def url(self, query=""):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/locks?{query}"


class Postgres(Daemon):
    """Its user has no privilege beyond logging in."""

    stop_signal = signal.SIGQUIT  # As in a crash.
    ready = ("is ready to accept",)

    def prepare(self):
        self.password = secrets.token_hex(12)
        self.run("initdb", "--no-sync", "--auth=reject", "--encoding=UTF8", "-U", "admin", "data")
        setup = f"CREATE USER {USER} PASSWORD '{self.password}'\n"
        setup += f"CREATE DATABASE locks OWNER {USER}\nCREATE DATABASE not_ours\n"
        self.run("postgres", "--single", "-F", "-D", "data", "postgres", input=setup)
        (self.folder / "data/pg_hba.conf").write_text("host all all 127.0.0.1/32 scram-sha-256\n")

    def run(self, name, *arguments, input=None):
        command = [program(name), *arguments]
        done = subprocess.run(command, input=input, capture_output=True, text=True, **self.options)
        assert done.returncode == 0, done.stderr

    def command(self):
        return [
            program("postgres"),
            "-F",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-k",
            "",
            f"-p{self.port}",
        ]


class PgBouncer(Daemon):
    ready = ("process up",)

    def __init__(self, server, mode):
        super().__init__()
        self.server, self.mode, self.password = server, mode, server.password

    def prepare(self):
        self.write("users", f'"{USER}" "{self.password}"\n')
        self.write(
            "pgbouncer.ini",
            f"[databases]\nlocks = host=127.0.0.1 port={self.server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            f"unix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = {self.mode}\n",
        )

    def command(self):
        return [program("pgbouncer"), "pgbouncer.ini"]
