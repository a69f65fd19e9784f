"""Completion, by typing Tab in the real shells."""
import contextlib
from pathlib import Path

import pytest

from support.terminal import Terminal

SCRIPTS = Path(__file__).resolve().parents[2] / "contrib/completions"

# Each rebinds Ctrl-T to print the line as it stands, and completes `tool` with `marker`.
SETUP = {
    "bash": (["bash", "--rcfile", "setup"], r"""
        . /usr/share/bash-completion/bash_completion; . ./scripts/keysluice.bash
        complete -W marker tool
        bind -x '"\C-t": printf "\nLINE<%s>\n" "$READLINE_LINE"; READLINE_LINE='"""),
    "zsh": (["env", "ZDOTDIR=.", "zsh"], r"""
        fpath=($PWD/scripts $fpath); autoload compinit; compinit -u
        compdef 'compadd marker' tool
        show() { printf '\nLINE<%s>\n' $BUFFER; BUFFER= }; zle -N show; bindkey '^T' show"""),
    "fish": (["fish", "--no-config", "--init-command", "source setup"], r"""
        source scripts/keysluice.fish; complete -c tool -f -a marker; function tool; end
        bind \t complete; bind '' self-insert
        bind \ct 'printf "\nLINE<%s>\n" (commandline); commandline ""'"""),
}

# What is typed after `keysluice`, and what Tab adds.
CASES = {
    "sec": "ret",
    "audit ver": "ify",
    "secret set a --role": "-arn",
    "env --format dot": "env",
    "run --use hugg": "ingface",
    "run --allow 'GET a:1' --policy my-": "policy.yaml",
    "run --use pypi -- sha512s": "um",
    "run --publish 80:80 -- tool m": "arker",
    "run --name my-": "",
}


@pytest.mark.parametrize("shell", SETUP)
def test_tab_completes(home, shell):
    argv, setup = SETUP[shell]
    for script in SCRIPTS.iterdir():
        home.write(f"scripts/{script.name}", script.read_text())
    home.write(".zshrc" if shell == "zsh" else "setup", setup + "\necho set-up")
    home.write("my-policy.yaml", "")

    with contextlib.closing(Terminal(home, *argv, env={"TERM": "xterm"})) as terminal:
        terminal.expect("set-up")
        for typed, added in CASES.items():
            terminal.type(f"keysluice {typed}\t\x14")
            assert terminal.expect(r"LINE<(.*)>")[1].rstrip() == f"keysluice {typed}{added}"

    assert not home.path.exists()
