# Turns the Markdown that docs/ is written in into one manual page. A table becomes a list of
# definitions, since a terminal is too narrow for its columns.
#
#     awk -f markdown.awk -v page=NAME.SECTION -v about=TEXT -v version=V -v date=D FILE...

function roff(text,    out, at, mark) {
    for (out = ""; at = match(text, /[-\\'`^~"]/); text = substr(text, at + 1)) {
        mark = substr(text, at, 1)
        out = out substr(text, 1, at - 1) ESCAPED[mark]
    }
    return out text
}

# [text](page.md#anchor) names its page, and see-also.md says where those are.
function unlink(text,    out, link, target) {
    for (out = ""; match(text, /\[([^][`]|`[^`]*`)+\]\([^)]+\)/); text = substr(text, RSTART + RLENGTH)) {
        link = substr(text, RSTART + 1, RLENGTH - 2)
        target = substr(link, index(link, "](") + 2)
        link = substr(link, 1, index(link, "](") - 1)
        sub(/#.*/, "", target)
        out = out substr(text, 1, RSTART - 1) link
        if (target != "" && target != link)
            out = out " (" target ")"
    }
    return out text
}

# Code and strong text become bold.
function inline(text,    out, count, parts, i) {
    count = split(roff(unlink(text)), parts, /\\\(ga/)
    for (i = 1; i <= count; i++) {
        if (i % 2 && parts[i] ~ /\*\*[A-Za-z].*\*\*/)
            while (sub(/\*\*/, "\\fB", parts[i]))
                sub(/\*\*/, "\\fR", parts[i])
        if (i % 2 == 0 && length(parts[i]) > 60)
            gsub(/,/, ",\\:", parts[i]) # where a line may break
        out = out (i % 2 ? parts[i] : "\\fB" parts[i] "\\fR")
    }
    return "\\&" out
}

# A bar that parts cells has a space before it; one in `a|b` has none.
function cells_of(line, cells,    count, i) {
    count = split(substr(line, 2, length(line) - 3), cells, / \|/)
    for (i = 1; i <= count; i++) {
        gsub(/^ +| +$/, "", cells[i])
        gsub(/\\\|/, "|", cells[i])
    }
    return count
}

function label(column, count) {
    return count > 2 && heads[column] !~ /^(Meaning|Does)$/ ? heads[column] ": " : ""
}

function row(line,    cells, count, written, i) {
    count = cells_of(line, cells)
    print ".TP\n" inline(cells[1])
    for (i = 2; i <= count; i++)
        if (cells[i] != "")
            print (written++ ? ".br\n" : "") inline(label(i, count) cells[i])
}

BEGIN {
    split("- \\- \\ \\e ' \\(aq ` \\(ga ^ \\(ha ~ \\(ti \" \\(dq", pairs, " ")
    for (i = 1; i in pairs; i += 2)
        ESCAPED[pairs[i]] = pairs[i + 1]
    split(page, name, ".")
    printf ".nr HY 0\n.TH %s %s %s \"keysluice %s\"\n.ad l\n", toupper(name[1]), name[2], date, version
    print ".SH NAME\n" name[1] " \\- " about
}

# A link or a span of code may cross lines, so a paragraph is written once it is whole.
function end_paragraph() {
    if (paragraph != "")
        print inline(paragraph)
    paragraph = ""
}

/^(```|#|\||- |[0-9]+\. |$)/ { end_paragraph() }

/^```/ {
    in_code = !in_code
    print (in_code ? (last == "heading" ? "" : ".PP\n") ".RS 4\n.EX" : ".EE\n.RE")
    last = "code"
    next
}

in_code { print "\\&" roff($0); next }
/^$/ { in_table = 0; next }

/^#/ {
    level = length($1)
    title = NR == 1 && level == 1 ? "Description" : substr($0, level + 2)
    gsub(/`/, "", title)
    print (level > 2 ? ".SS " roff(title) : ".SH " roff(toupper(title)))
    last = "heading"
    next
}

/^\|/ {
    if (!in_table++)
        cells_of($0, heads)
    else if (in_table > 2)
        row($0)
    last = "table"
    next
}

{
    if (/^(-|[0-9]+\.) /) {
        print ".IP " ($1 == "-" ? "\\(bu" : $1) " 4"
        sub(/^[^ ]+ /, "")
    } else if (paragraph == "" && last != "heading") {
        print ".PP"
    }
    sub(/^ +/, "")
    paragraph = paragraph (paragraph == "" ? "" : " ") $0
    last = "text"
}

END { end_paragraph() }
