// SPDX-License-Identifier: Apache-2.0
/*
 * The native half of churn.py: threads that keep using the parts of libc that an injection could
 * upset, and that check their own results. Any harm ends the process with a message.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/macros.h"

#define CHILD_DEADLINE_S 120

static atomic_long sent, received;
/* glibc lets a program's own fork() break its own dlopen(), so ours take turns. */
static pthread_mutex_t loader_lock = PTHREAD_MUTEX_INITIALIZER;

static void expect(int holds, const char *what)
{
	if (holds)
		return;
	dprintf(STDERR_FILENO, "churn: %s went wrong in process %d\n", what, getpid());
	_exit(70);
}

void churn_malloc(void)
{
	static __thread unsigned int seed = 1;
	unsigned char *blocks[16];
	size_t sizes[ARRAY_SIZE(blocks)];

	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		sizes[i] = 1 + rand_r(&seed) % (i ? 8000 : 200000);
		blocks[i] = malloc(sizes[i]);
		memset(blocks[i], (int)i, sizes[i]);
		__asm__ volatile("" : : "r"(blocks[i]) : "memory");
	}
	for (size_t i = 0; i < ARRAY_SIZE(blocks); i++) {
		expect(blocks[i][0] == i && !memcmp(blocks[i], blocks[i] + 1, sizes[i] - 1),
		       "malloc");
		free(blocks[i]);
	}
}

static void load_a_library(void)
{
	void *library = dlopen("libresolv.so.2", RTLD_NOW);
	expect(library != NULL, "dlopen");

	unsigned int (*get16)(const unsigned char *) = dlsym(library, "ns_get16");
	expect(get16 && get16((const unsigned char *)"\1\2") == 0x102, "dlsym");
	dlclose(library);
}

void churn_dlopen(void)
{
	pthread_mutex_lock(&loader_lock);
	load_a_library();
	pthread_mutex_unlock(&loader_lock);
}

static void *allocate(void *argument)
{
	churn_malloc();
	return argument;
}

static void churn_threads(void)
{
	pthread_t thread;
	void *result = NULL;

	expect(!pthread_create(&thread, NULL, allocate, &sent) && !pthread_join(thread, &result) &&
		       result == &sent,
	       "a thread");
}

static void churn_fork(void)
{
	pthread_mutex_lock(&loader_lock);
	pid_t child = fork();
	if (child == 0) {
		alarm(CHILD_DEADLINE_S);
		churn_malloc();
		load_a_library();
		churn_threads();
		long before = received;
		raise(SIGRTMIN);
		expect(received == before + 1, "a child's signal");
		_exit(0);
	}
	pthread_mutex_unlock(&loader_lock);

	int status = -1;
	expect(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && !status,
	       "a forked child");
}

static void count_signal(UNUSED int number)
{
	received++;
}

/* Real-time signals queue, so each must arrive exactly once. A lost one stops this worker. */
static void churn_signals(void)
{
	for (int i = 0; i < 3; i++) {
		sent++;
		expect(!sigqueue(getpid(), SIGRTMIN, (union sigval){0}), "sigqueue");
	}
	while (received < sent)
		usleep(200);
	expect(received == sent, "the count of signals");
}

static struct worker {
	void (*work)(void);
	useconds_t rest_us;
	atomic_long rounds;
} workers[] = {
	{churn_malloc, 500, 0}, {churn_dlopen, 3000, 0},  {churn_threads, 2000, 0},
	{churn_fork, 8000, 0},	{churn_signals, 1000, 0},
};

static void *keep_working(void *argument)
{
	for (struct worker *worker = argument;; worker->rounds++) {
		worker->work();
		usleep(worker->rest_us);
	}
	return NULL;
}

void churn_start(void)
{
	sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART},
		  NULL);
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++) {
		pthread_t thread;
		expect(!pthread_create(&thread, NULL, keep_working, &workers[i]), "starting");
	}
}

/* Returns once each worker has done a whole round that began after this call. */
void churn_await_round(void)
{
	long goals[ARRAY_SIZE(workers)];

	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		goals[i] = workers[i].rounds + 2;
	for (size_t i = 0; i < ARRAY_SIZE(workers); i++)
		while (workers[i].rounds < goals[i])
			usleep(1000);
}
