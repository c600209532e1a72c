"""A site's console, served on a free loopback port in this process."""

import html
import re
from contextlib import contextmanager

import requests

from tallybook.project import Project
from tallybook.ui.console.access import Access
from tallybook.ui.console.listening import in_background, listen


class Client:
    def __init__(self, url, access):
        self.url, self.access = url, access
        self.session = requests.Session()
        self.session.trust_env = False

    def get(self, path, code=200, **options):
        return self.request("GET", path, code, **options)

    def post(self, path, data=None, code=200, **options):
        """Send a form with its token, and follow the redirect."""
        return self.request("POST", path, code, data={"token": self.access.token} | (data or {}), **options)

    def text(self, path, code=200, **options):
        """The words of a page's content, with single spaces between them."""
        return words(self.get(path, code, **options))

    def request(self, method, path, code, **options):
        response = self.session.request(method, self.url + path, timeout=60, **options)
        assert code is None or response.status_code == code, words(response)
        return response


def form_of(console, path):
    return hidden_fields(console.get(path))


def hidden_fields(response):
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', response.text))


def words(response):
    content = re.sub("</?mark>", "", response.text.split('<main id="main">')[-1])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", content)).split())


def cells(response):
    """The text of each cell of a page's tables, by row."""
    rows = (re.findall(r"<td.*?</td>", row, re.DOTALL) for row in response.text.split("<tr")[1:])
    return [[" ".join(html.unescape(re.sub("<[^>]*>", " ", c)).split()) for c in row] for row in rows if row]


@contextmanager
def serving(root, access=None):
    access = access or Access()
    with in_background(Project(root), access, listen("127.0.0.1", 0)) as url:
        client = Client(url, access)
        with client.session:
            yield client
