#include "base/libsqlite.h"

#include <dlfcn.h>
#include <sys/mman.h>

#define SONAME "libsqlite3.so.0"

const struct libsqlite *libsqlite;
static void *library;

static bool find_functions(struct libsqlite *table)
{
    size_t missing = 0;

#define FIND(name) missing += !(table->name = dlsym(library, "sqlite3_" #name));
    LIBSQLITE_FUNCTIONS(FIND)
    return missing == 0;
}

/* The table ends up read-only, as the linker's own is. */
bool libsqlite_load(struct error *err)
{
    if (libsqlite)
        return true;
    if (!library && !(library = dlopen(SONAME, RTLD_NOW)))
        return fail(err, "cannot load SQLite (%s); install the package that has " SONAME,
                    dlerror());

    struct libsqlite found, *table;

    if (!find_functions(&found))
        return fail(err, SONAME " lacks a function that keysluice needs; install a newer SQLite");
    table = mmap(NULL, sizeof found, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED)
        out_of_memory();
    *table = found;
    if (mprotect(table, sizeof found, PROT_READ) != 0)
        out_of_memory();
    libsqlite = table;
    return true;
}

void libsqlite_unload(void)
{
    if (!libsqlite)
        return;
    libsqlite->shutdown();
    munmap((void *)libsqlite, sizeof *libsqlite);
    dlclose(library);
    libsqlite = NULL;
    library = NULL;
}
