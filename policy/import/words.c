/* policy/import/words.c: reading lines of words. */
#include "policy/import/formats.h"

bool words_next_line(struct words_reader *reader)
{
    size_t len = 0;

    if (!reader->rest.len)
        return false;
    while (len < reader->rest.len && !strchr("\r\n", reader->rest.ptr[len]))
        len++;
    reader->line = span_take(reader->rest, len);
    reader->line_start = reader->line.ptr;
    reader->rest = span_skip(reader->rest, len);
    reader->rest = span_skip(reader->rest, span_starts(reader->rest, SPAN("\r\n")) ? 2 : 1);
    reader->number++;
    return true;
}

static size_t gap_length(struct span text)
{
    if (span_starts(text, SPAN("\xc2\xa0"))) /* a no-break space, from a web page */
        return 2;
    return text.len && strchr(" \t,", text.ptr[0]);
}

static struct span take_word(struct span *line)
{
    size_t len = 1;

    while (gap_length(*line))
        *line = span_skip(*line, gap_length(*line));
    if (!line->len || line->ptr[0] == '#' || span_starts(*line, SPAN("//")))
        return (struct span){0};
    if (line->ptr[0] == '"')
        len = 2 + span_index(span_skip(*line, 1), '"');
    else if (!strchr("()", line->ptr[0]))
        while (len < line->len && !gap_length(span_skip(*line, len)) &&
               !strchr("()#", line->ptr[len]))
            len++;

    struct span word = span_take(*line, len);

    *line = span_skip(*line, len);
    return word;
}

const struct yaml_node *words_next(struct importer *im, struct words_reader *reader)
{
    struct span word = take_word(&reader->line);

    if (!word.len || im->failed)
        return NULL;
    return import_word(im, reader->number, (size_t)(word.ptr - reader->line_start) + 1, word);
}

bool words_have_line(struct importer *im, const char *first, const char *const *then)
{
    struct words_reader reader = {.rest = im->request.text};

    while (words_next_line(&reader)) {
        if (!span_eq(take_word(&reader.line), span_of(first)))
            continue;

        const struct yaml_node *second = words_next(im, &reader);

        if (!then || (second && word_is_among(second->text, then)))
            return true;
    }
    return false;
}
