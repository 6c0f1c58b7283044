"""Ask a process what the kubelet and Prometheus ask it."""

import contextlib
import http.client
import re
import ssl
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families


def unverified():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def fetch(port, path, method="GET", *, timeout=60):
    """The status and the body."""
    connection = http.client.HTTPSConnection(
        "127.0.0.1", port, timeout=timeout, context=unverified()
    )
    with contextlib.closing(connection):
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def samples(text):
    """{name: [(labels, value)]} of a scrape."""
    found = defaultdict(list)
    # Told that it is a counter, the parser would add _total to a name, as Prometheus does not.
    for family in text_string_to_metric_families(re.sub(r"(?m)^#.*", "", text)):
        for sample in family.samples:
            found[sample.name].append((sample.labels, sample.value))
    return found


def metric(port, name, **labels):
    """The sum of the series of this name that have these labels."""
    series = samples(fetch(port, "/metrics")[1])[name]
    return sum(value for theirs, value in series if labels.items() <= theirs.items())
