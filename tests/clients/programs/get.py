"""get.py LIBRARY URL...: prints the status and the body of each answer, on one line."""

import os
import sys
import urllib.error
import urllib.request

HEADERS = {"Authorization": "Bearer " + os.environ["BILLING_KEY"]}


def with_urllib(url):
    try:
        answer = urllib.request.urlopen(urllib.request.Request(url, headers=HEADERS))
    except urllib.error.HTTPError as error:
        answer = error
    return answer.status, answer.read().decode()


def with_library(name, url):
    answer = __import__(name).get(url, headers=HEADERS)
    return answer.status_code, answer.text


if __name__ == "__main__":
    library, *urls = sys.argv[1:]
    for url in urls:
        status, body = with_urllib(url) if library == "urllib" else with_library(library, url)
        print(status, body.replace("\n", ""))
