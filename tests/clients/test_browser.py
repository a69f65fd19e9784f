"""Headless Chromium, with its own sandbox on."""

from support import KEY, Reply

PAGE = """<!doctype html><body><script>
  const read = (url) => fetch(url).then((answer) => answer.text());
  const parts = Array.from({length: 20}, (_, number) => read(`/part?${number}`));
  Promise.all([read("https://api.example.test/me"), ...parts]).then((texts) => {
    document.body.textContent = texts.join(",");
  });
</script>"""

# On Linux, Chromium takes extra roots from the user's NSS database and from nowhere else.
TRUST = """
    mkdir -p ~/.pki/nssdb
    certutil -d sql:$HOME/.pki/nssdb -N --empty-password
    certutil -d sql:$HOME/.pki/nssdb -A -t C,, -n keysluice -i "$NODE_EXTRA_CA_CERTS"
"""
CHROMIUM = ("chromium --headless --disable-gpu --no-first-run --disable-background-networking "
            "--disable-component-update --disable-sync --virtual-time-budget=10000 --dump-dom")


def test_chromium(origin, route, via):
    origin.on("/", Reply(PAGE, headers={"Content-Type": "text/html"}))
    origin.on("/part", lambda request: request.target.partition("?")[2])
    origin.on("/me", Reply("Ada", headers={"Access-Control-Allow-Origin": "*"}))
    proxy = "--proxy-server=127.0.0.1:3128" if via == "proxy" else ""

    result = route(use="billing", allow="www.example.test", source="127.0.0.1/32").sh(
        f"set -e; {TRUST} {CHROMIUM} {proxy} https://www.example.test/")

    assert f"<body>Ada,{','.join(map(str, range(20)))}</body>" in result.stdout
    assert [(request.path, request.headers["authorization"]) for request in origin.requests
            if "authorization" in request.headers] == [("/me", f"Bearer {KEY}")]
