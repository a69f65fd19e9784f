"""The official SDKs stream through the gateway, and count what keysluice counts."""

import json

from support import KEY, wait_for

from .models import ANSWER, Models

APIS = ["anthropic", "openai", "gemini"]


def test_sdks_count_what_the_records_say(origin, home, serve, tools, node_at_least):
    Models(origin, home)
    home.configure(listen={"gateway": "127.0.0.1:8080"})
    for api in APIS:
        home.secret(api, KEY)
    serve(policy={"use": APIS, "models": "stand-*"})
    env = json.loads(home.run("env", "--via", "gateway", "--format", "json").stdout)

    def ask(model):
        result = home.execute(node_at_least(20), tools / "usage.mjs", model, env=env)
        return [json.loads(line) for line in result.stdout.splitlines()]

    *reported, unasked = ask("stand-in")

    wait_for(lambda: len(home.records(kind=4002)) == 5, "a record for each call")
    *recorded, last = [[ANSWER, record["message_context.prompt_tokens"],
                        record["message_context.completion_tokens"]]
                       for record in home.records(kind=4002)]
    assert reported == recorded == [[ANSWER, 39, 4], [ANSWER, 9, 4], [ANSWER, 9, 4], [ANSWER, 9, 6]]
    assert (unasked, last) == ([ANSWER, None, None], [ANSWER, 9, 4])

    assert [(error["status"], "The model other is not among" in error["message"])
            for error in ask("other")] == [(403, True)] * 5
    assert len(origin.requests) == 5
