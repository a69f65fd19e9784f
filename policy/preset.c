#include "policy/preset.h"

#include "policy/presets.inc"

#include <stdlib.h>

size_t preset_count(void)
{
    return COUNT_OF(presets);
}

const struct preset *preset_at(size_t index)
{
    return &presets[index];
}

const struct preset *preset_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(presets); i++)
        if (strcmp(presets[i].name, name) == 0)
            return &presets[i];
    return NULL;
}

const struct yaml_node *preset_parse(const struct preset *preset, struct arena *arena)
{
    struct error err = {0};
    const struct yaml_node *root = yaml_parse(arena, preset->name, span_of(preset->text), &err);

    if (!root)
        abort();
    return root;
}

const char *const *preset_key_variables(void)
{
    return key_variables;
}
