# shellcheck shell=sh
# What the two scripts that run inside a root share. Their client is openssl, which the package's
# own dependencies bring; the origin is demo/api.py, outside, whose key is /origin/api.key.

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect TEXT COMMAND...: it succeeds, and prints TEXT.
expect() {
    wanted=$1
    shift
    output=$("$@" 2>&1) || fail "$*: $output"
    case $output in *"$wanted"*) echo "ok: $*" ;; *) fail "$*: no \"$wanted\" in: $output" ;; esac
}

upstream_config() {
    echo "upstream: {ca_file: /origin/root.pem, resolve: {api.example.test: '127.0.0.1:$(cat /origin/port)'}}"
}
