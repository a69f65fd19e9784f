# Completion for keysluice, which itself says what may come next.

function __keysluice_complete
    set -l typed (commandline --current-token --cut-at-cursor)
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l answer ($words[1] internal-complete -- $words[2..] "$typed" 2>/dev/null)

    switch "$answer[1]"
        case :files
            __fish_complete_path "$typed"
        case ':command *'
            set -l line (string escape -- $words) "$typed"
            set -l first (string replace ':command ' - -- $answer[1])
            complete --do-complete=(string join ' ' -- $line[$first..-1])
        case '*'
            string join \n -- $answer
    end
end

complete --command keysluice --no-files --arguments '(__keysluice_complete)'
