"""A Redis of a test's own, which it may stop, restart and empty."""

import subprocess
from contextlib import suppress

import redis

from tests.support.waiting import eventually, free_port, service


class OwnRedis:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, socket_timeout=10)
        self.process = None

    def start(self):
        """It keeps nothing on disk, and so always starts empty."""
        options = "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--logfile", "redis.log"
        self.process = subprocess.Popen([f"{service('TOOLS')}/redis-server", *options], cwd=self.folder)

        def answers():
            with suppress(redis.ConnectionError):
                return self.client.ping()

        eventually(answers)
        return self

    def stop(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def empty(self):
        self.client.flushall()

    def waiting(self):
        """How many messages no worker has taken."""
        return self.client.llen("turnwell") + self.client.llen("turnwell.scheduling")
