"""The login files of Claude Code and Codex, as those write them, and the servers behind them."""

from .origin import ORIGIN_IP
from .tokens import Provider, jwt_of

HOSTS = ("api.anthropic.com", "platform.claude.com", "chatgpt.com", "auth.openai.com")
TOKEN_URLS = {"claude-code": "https://platform.claude.com/v1/oauth/token",
              "codex": "https://auth.openai.com/oauth/token"}
FILES = {"claude-code": ".claude/.credentials.json", "codex": ".codex/auth.json"}
SCOPES = ["user:inference", "user:profile"]
ACCOUNT = "account-7"


def login_file(client, access_token, refresh_token):
    if client == "claude-code":
        return {"claudeAiOauth": {"accessToken": access_token, "refreshToken": refresh_token,
                                  "expiresAt": 1, "scopes": SCOPES, "subscriptionType": "max"},
                "mcpOAuth": {"tracker": {"accessToken": "access-of-another-service"}}}
    id_token = jwt_of({"email": "ada@example.test", "https://api.openai.com/auth": {
        "chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "plus"}})
    return {"OPENAI_API_KEY": None, "last_refresh": "2020-01-01T00:00:00Z",
            "tokens": {"id_token": id_token, "access_token": access_token,
                       "refresh_token": refresh_token, "account_id": ACCOUNT}}


def log_in(client, origin, home):
    """Leaves the client's login in the user's home, and returns the Provider that it is good at."""
    provider = Provider(origin, "/" + TOKEN_URLS[client].split("/", 3)[3])
    home.configure(upstream={"resolve": dict.fromkeys(HOSTS, ORIGIN_IP)})
    home.write(home.root / FILES[client],
               login_file(client, provider.issue(), provider.refresh_token))
    return provider
