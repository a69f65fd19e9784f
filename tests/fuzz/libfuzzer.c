/* tests/fuzz/libfuzzer.c: `fuzzer TARGET [LIBFUZZER-OPTION]...`; alone, it lists the targets. */
#include "tests/fuzz/fuzz.h"

#include <openssl/rand.h>
#include <stdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
void __lsan_disable(void);
void __lsan_enable(void);
int __real_main(int argc, char **argv);
int __wrap_main(int argc, char **argv);

static const struct target targets[] = {TARGETS(TARGET_ROW)}, *chosen;
static int word_count;
static char **words;

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    chosen->run(span_at(bytes, size));
    return 0;
}

/* OpenSSL keeps them in its secure heap, where LeakSanitizer does not look for pointers. */
static void make_random_generators(void)
{
    unsigned char byte;

    __lsan_disable();
    expect(RAND_bytes(&byte, 1) == 1 && RAND_priv_bytes(&byte, 1) == 1);
    __lsan_enable();
}

static int start_libfuzzer(void)
{
    make_random_generators();
    return __real_main(word_count, words);
}

int __wrap_main(int argc, char **argv)
{
    for (chosen = targets; chosen < targets + COUNT_OF(targets); chosen++) {
        if (argc == 1) {
            puts(chosen->name);
        } else if (strcmp(argv[1], chosen->name) == 0) {
            word_count = argc - 1;
            words = argv + 1;
            return rig_run(start_libfuzzer);
        }
    }
    if (argc > 1)
        fprintf(stderr, "%s: there is no target %s\n", argv[0], argv[1]);
    return argc > 1 ? 2 : 0;
}
