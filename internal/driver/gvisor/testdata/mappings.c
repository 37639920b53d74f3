// Exits with 0 if mappings behave as on Linux, and otherwise prints the check that failed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(truth) ((truth) ? 0 : (printf("line %d: %s\n", __LINE__, #truth), exit(1), 0))

static sigjmp_buf back;
static void fault(int signal) { siglongjmp(back, signal); }

static int faults(volatile char *byte, int write) {
	if (sigsetjmp(back, 1)) return 1;
	char old = *byte;
	if (write) *byte = old;
	return 0;
}

// Protection changes at once, and a fork's two sides keep their own bytes.
static void protect_and_fork(size_t size, int file) {
	char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
	char *last = memory + size - 1;
	memset(memory, 'a', size);
	pid_t child = fork();
	char own = child ? 'p' : 'c';
	CHECK(!mprotect(memory, size, PROT_READ) && faults(memory, 1) && faults(last, 1) && *last == 'a');
	CHECK(!mprotect(memory, size, PROT_READ | PROT_WRITE | PROT_EXEC) && !faults(memory, 1));
	CHECK(!mprotect(memory, size, PROT_READ | PROT_WRITE));
	*memory = *last = own;
	if (!child) exit(0);
	int status;
	CHECK(waitpid(child, &status, 0) == child && status == 0 && *memory == own && *last == own && memory[size / 2] == 'a');
	CHECK(!mprotect(memory, size, PROT_NONE) && faults(memory, 0) && faults(last, 0));
}

int main(void) {
	signal(SIGSEGV, fault);
	size_t page = getpagesize();
	int file = open("mapped", O_RDWR | O_CREAT | O_TRUNC, 0600);
	CHECK(write(file, "first", 5) == 5 && !ftruncate(file, 8 << 20));
	size_t sizes[] = {page, 3 * page, 1 << 20, 8 << 20};
	for (int i = 0; i < 4; i++) {
		protect_and_fork(sizes[i], -1);
		protect_and_fork(sizes[i], file);
	}

	// Writes at a page's start and within it agree with a shared mapping.
	char *shared = mmap(0, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), got[4];
	CHECK(!strcmp(shared, "first"));
	CHECK(pwrite(file, "x", 1, page) == 1 && pwrite(file, "y", 1, page + 1) == 1 && !strcmp(shared + page, "xy"));
	shared[page + 2] = 'z';
	CHECK(pread(file, got, 4, page) == 4 && !strcmp(got, "xyz"));
}
