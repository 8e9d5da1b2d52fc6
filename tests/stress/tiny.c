// SPDX-License-Identifier: Apache-2.0
/* The library that the injector's tests load. It needs no symbol newer than glibc 2.28. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int total;

/* Adds to a total and returns it, disturbing as much of the thread as a function may. */
int tiny_add(long amount)
{
	void *volatile block = malloc(5000);
	free(block);
	if (__builtin_cpu_supports("avx"))
		__asm__ volatile("vzeroall");
	errno = EDOM;
	return total += (int)amount;
}

/* Says so on standard output, and then returns only when a byte comes on descriptor @fd. */
int tiny_wait(long fd)
{
	char byte;

	if (write(STDOUT_FILENO, "inside\n", 7) < 0 || read((int)fd, &byte, 1) != 1)
		return -1;
	return tiny_add(0);
}

int tiny_crash(long address)
{
	return *(volatile int *)address;
}

/* Returns a memfd that holds "shared". */
int tiny_share(long size_bytes)
{
	int fd = memfd_create("tiny-shared", MFD_CLOEXEC);

	return write(fd, "shared", size_bytes) < 0 ? -1 : fd;
}
