"""What the official SDKs make of a budget that is used up."""

import pytest
from support import KEY

from .models import Models


@pytest.mark.parametrize("sdk", ["anthropic", "openai", "gemini"])
def test_sdk_shows_the_message_and_does_not_retry(home, origin, serve, tools, node_at_least, sdk):
    Models(origin, home)
    home.secret(sdk, KEY)
    home.configure(listen={"gateway": "127.0.0.1:8080"})
    daemon = serve(policy={"use": sdk, "budget": {"tokens": 0, "per": "day"}})

    shown = home.execute(node_at_least(20), tools / "refused.mjs", sdk,
                         env=daemon.env("default", "--via", "gateway")).stdout
    daemon.process.stop()

    assert shown.startswith("429 ")
    assert "the budget {tokens: 0, per: day} of the sandbox default is used up" in shown
    assert len(home.records(reason="budget-exhausted")) == 1 and origin.requests == []
