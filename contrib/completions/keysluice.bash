# shellcheck shell=bash
# Completion for keysluice, which itself says what may come next.

_keysluice() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword answer word
    _init_completion -n =: || return
    answer=$("${1/#\~/$HOME}" internal-complete -- "${words[@]:1:cword-1}" "$cur" 2>/dev/null)

    case $answer in
    :files) _filedir ;;
    :command*)
        # _command_offset counts in COMP_WORDS, where bash has also cut at `:` and `=`.
        COMP_WORDS=("${words[@]}")
        COMP_CWORD=$cword
        _command_offset $((cword + 1 - ${answer#* }))
        ;;
    *)
        while IFS=$'\t' read -r word _; do
            [[ $word && $word == "$cur"* ]] && COMPREPLY+=("$word")
        done <<<"$answer"
        ;;
    esac
}

complete -F _keysluice keysluice
