"""A client of `listen.metrics`."""

import contextlib
import http.client

ADDRESS = ("127.0.0.1", 9090)
LISTEN = {"metrics": "%s:%d" % ADDRESS}


def fetch(path, method="GET", address=ADDRESS):
    """The status and the body."""
    with contextlib.closing(http.client.HTTPConnection(*address, timeout=20)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def scrape(address=ADDRESS):
    """Every sample, by its name and labels without `keysluice_`."""
    status, page = fetch("/metrics", address=address)
    assert status == 200
    samples = (line.rpartition(" ") for line in page.splitlines() if not line.startswith("#"))
    return {name.removeprefix("keysluice_"): float(value) for name, _, value in samples}


def requests(sandbox, action, reason):
    return f'requests_total{{sandbox="{sandbox}",kind="http",action="{action}",reason="{reason}"}}'
