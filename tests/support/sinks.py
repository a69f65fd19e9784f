"""What a sink's receiver must end up with."""

from .home import Record


def paths_in(records):
    return {Record(record)["path"] for record in records}


def assert_has_whole_log(home, received):
    """Every stored record arrived unchanged, and nothing else did. Repeats are allowed."""
    def by_id(records):
        return {record["metadata"]["uid"]: dict(record) for record in records}

    assert home.records()
    assert by_id(received) == by_id(home.records())
