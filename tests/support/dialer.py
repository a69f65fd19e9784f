"""Runs inside a sandbox, and hands the test sockets that were connected from there."""

import json
import os
import socket


def dial(host, port, kind):
    family, _, _, _, address = socket.getaddrinfo(host, port, type=kind)[0]
    connection = socket.socket(family, kind)
    connection.connect(address)
    return connection


def main():
    channel = socket.socket(fileno=0)
    channel.send(json.dumps(dict(os.environ)).encode())
    with open(os.environ["NODE_EXTRA_CA_CERTS"], "rb") as authority:
        channel.send(authority.read())
    while order := channel.recv(4096):
        try:
            with dial(*json.loads(order)) as connection:
                socket.send_fds(channel, [b"ok"], [connection.fileno()])
        except OSError as error:
            channel.send(json.dumps(error.args).encode())


if __name__ == "__main__":
    main()
