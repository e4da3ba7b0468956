"""Start the labelling app for a test, and talk to it as its page does."""

import json
import time
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from fewlabel.config import DEFAULT_READING, LabelOptions
from fewlabel.data.tables import load_table
from fewlabel.labeling.app import open_app
from fewlabel.progress import QUIET


@dataclass
class Client:
    address: str

    def send(self, route, request=None, **headers):
        """Return the status and the body."""
        content = None if request is None else json.dumps(request).encode()
        try:
            with build_opener(ProxyHandler({})).open(
                Request(self.address + route, content, headers)
            ) as answer:
                return answer.status, answer.read()
        except HTTPError as error:
            return error.code, error.read()

    def ask(self, route, **request):
        status, body = self.send(route, request)
        assert status == 200, body
        return json.loads(body)

    def label(self, image, name, was=""):
        images = [{"image": image, "label": was}]
        return self.send("action", {"kind": "label", "name": name, "new": True, "images": images})

    def wait(self):
        while (embedding := self.ask("state")["embedding"])["running"]:
            time.sleep(0.05)
        return embedding["error"]


@contextmanager
def start_app(images, table, **options):
    with open_app(images, table, LabelOptions(**options), QUIET) as address:
        Client(address).wait()
        yield Client(address)


def read_labels(table):
    """Give each image's label and how it was given, by its path below `all`."""
    rows = load_table(table, DEFAULT_READING).rows.values()
    return {row[0].removeprefix("all/"): (row[1], row[-1]) for row in rows}
