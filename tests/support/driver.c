/* Calls each pair of generated programs on the same inputs, and prints '.' if they agree and 'F' if not. */
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { BUFFER = 1024, INPUTS = 8, ARENA = 16384, LARGEST_PAGE = 65536 };

typedef int64_t (*program)(unsigned char *buffer, int64_t n);

struct outcome {
    /* Loops work in the memory before the buffer too. */
    unsigned char memory[ARENA + BUFFER];
    int64_t result;
    int64_t trapped;
};

extern const program programs[];
extern const unsigned char inputs[INPUTS][BUFFER];

static sigjmp_buf recovery;
/* The buffer is the end of the first half, and the second half is a guard page. */
static _Alignas(LARGEST_PAGE) unsigned char pages[2 * LARGEST_PAGE];

static void on_signal(int number) {
    siglongjmp(recovery, number);
}

static void run(program function, int input, struct outcome *outcome) {
    unsigned char *const buffer = pages + LARGEST_PAGE - BUFFER;
    memset(buffer - ARENA, 0, ARENA);
    memcpy(buffer, inputs[input], BUFFER);
    outcome->result = 0;
    outcome->trapped = 1;
    if (sigsetjmp(recovery, 1) == 0) {
        outcome->result = function(buffer, input);
        outcome->trapped = 0;
    }
    memcpy(outcome->memory, buffer - ARENA, sizeof outcome->memory);
}

int main(void) {
    static struct outcome before, after;
    if (mprotect(pages + LARGEST_PAGE, LARGEST_PAGE, PROT_NONE) != 0) {
        return 1;
    }
    const int signals[] = {SIGILL, SIGFPE, SIGSEGV, SIGTRAP};
    for (size_t index = 0; index < sizeof signals / sizeof *signals; index++) {
        sigaction(signals[index], &(struct sigaction){.sa_handler = on_signal}, NULL);
    }
    for (const program *pair = programs; *pair != NULL; pair += 2) {
        int agree = 1;
        for (int input = 0; input < INPUTS; input++) {
            run(pair[0], input, &before);
            run(pair[1], input, &after);
            agree &= memcmp(&before, &after, sizeof before) == 0;
        }
        putchar(agree ? '.' : 'F');
    }
    return 0;
}
