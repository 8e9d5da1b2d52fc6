/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/probes.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "daemon/base/text.h"
#include "daemon/target/image.h"

/* From Linux 6.6, which is newer than the headers and the libbpf that we build with. */
#define ATTACH_UPROBE_MULTI 48
#define UPROBE_MULTI_RETURN 1

struct uprobe_multi_attributes {
	uint32_t program_fd, target_fd, attach_type, flags;
	uint64_t path, offsets, reference_counters, cookies;
	uint32_t count, probe_flags, pid, padding;
};

#define LIBRARY_LIMIT 8

/* The driver's cuMemcpy and cuMemcpyAsync are left out: their arguments give no direction. */
static const struct probed_function functions[] = {
	{"cudaStreamSynchronize", CALL_STREAM_SYNC, 0, false},
	{"cudaStreamSynchronize_ptsz", CALL_STREAM_SYNC, 0, false},
	{"cudaEventSynchronize", CALL_EVENT_SYNC, 0, false},
	{"cudaDeviceSynchronize", CALL_DEVICE_SYNC, 0, false},
	{"cudaMemcpy", CALL_COPY, FLAG_SYNCHRONOUS, true},
	{"cudaMemcpy_ptds", CALL_COPY, FLAG_SYNCHRONOUS, true},
	{"cudaMemcpyAsync", CALL_COPY, 0, true},
	{"cudaMemcpyAsync_ptsz", CALL_COPY, 0, true},
	{"cuStreamSynchronize", CALL_STREAM_SYNC, 0, false},
	{"cuStreamSynchronize_ptsz", CALL_STREAM_SYNC, 0, false},
	{"cuEventSynchronize", CALL_EVENT_SYNC, 0, false},
	{"cuCtxSynchronize", CALL_DEVICE_SYNC, 0, false},
	{"cuCtxSynchronize_v2", CALL_DEVICE_SYNC, 0, false},
	{"cuMemcpyHtoD_v2", CALL_COPY, FLAG_UPLOAD | FLAG_SYNCHRONOUS, false},
	{"cuMemcpyDtoH_v2", CALL_COPY, FLAG_DOWNLOAD | FLAG_SYNCHRONOUS, false},
	{"cuMemcpyHtoDAsync_v2", CALL_COPY, FLAG_UPLOAD, false},
	{"cuMemcpyDtoHAsync_v2", CALL_COPY, FLAG_DOWNLOAD, false},
};

struct site {
	const struct probed_function *function;
	struct symbol symbol;
};

struct probes {
	VEC(struct site) sites;
	VEC(int) link_fds;
	VEC(struct bpf_link *) links;
};

static int link_many(int program_fd, const char *path, const uint64_t *offsets, uint32_t count,
		     bool on_return, pid_t pid)
{
	struct uprobe_multi_attributes attributes = {
		.program_fd = program_fd,
		.attach_type = ATTACH_UPROBE_MULTI,
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)offsets,
		.count = count,
		.probe_flags = on_return ? UPROBE_MULTI_RETURN : 0,
		.pid = pid,
	};
	int fd = syscall(SYS_bpf, BPF_LINK_CREATE, &attributes, sizeof(attributes));

	return fd < 0 ? -errno : fd;
}

/*
 * Such a link removes all its probes in one grace period. At first it saw only a process's main
 * thread; the commit that mended that (46ba0e49b642) also made a PID of -1 invalid.
 */
bool probes_prepare(struct bpf_program *on_enter, struct bpf_program *on_return)
{
	const struct bpf_insn nothing[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
					   {.code = BPF_JMP | BPF_EXIT}};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = ATTACH_UPROBE_MULTI);
	AUTO_CLOSE int fd = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", nothing,
					  ARRAY_SIZE(nothing), &options);
	uint64_t offset = 0;

	if (fd < 0 || link_many(fd, "/", &offset, 1, false, 0) != -EBADF ||
	    link_many(fd, "/", &offset, 1, false, -1) != -EINVAL)
		return false;
	bpf_program__set_expected_attach_type(on_enter, ATTACH_UPROBE_MULTI);
	bpf_program__set_expected_attach_type(on_return, ATTACH_UPROBE_MULTI);
	return true;
}

/* 6.11 made return probes a system call, and cf6cb56ef244 let that through seccomp. */
bool probes_trip_seccomp(const char *release)
{
	unsigned long numbers[3] = {0};

	for (size_t n = 0; n < ARRAY_SIZE(numbers); n++) {
		char *end;

		numbers[n] = strtoul(release, &end, 10);
		release = end + (*end == '.');
	}
	return numbers[0] == 6 && (numbers[1] == 11 || (numbers[1] == 12 && numbers[2] < 14) ||
				   (numbers[1] == 13 && numbers[2] < 3));
}

static int check_seccomp(const struct target *target, struct error *err)
{
	struct utsname system;

	if (uname(&system) || !probes_trip_seccomp(system.release))
		return 0;

	size_t size_bytes;
	AUTO_FREE char *status = target_read_proc(target, "status", &size_bytes);

	if (status && strstr(status, "\nSeccomp:\t0"))
		return 0;
	error_say(err, -ENOTSUP, "on Linux %s, probing CUDA calls could kill a job under seccomp",
		  system.release);
	return error_hint(err, -ENOTSUP,
			  "let gpusampd inject its agent, or use Linux 6.14 or later");
}

struct attachment {
	const struct bpf_program *programs[2]; /* for entries, and for returns */
	bool many_a_link;
	pid_t pid;
};

static int attach_offsets(struct probes *probes, const struct attachment *how, const char *path,
			  const uint64_t *offsets, uint32_t count, bool on_return)
{
	const struct bpf_program *program = how->programs[on_return];

	if (how->many_a_link) {
		int fd = link_many(bpf_program__fd(program), path, offsets, count, on_return,
				   how->pid);

		if (fd >= 0)
			vec_push(&probes->link_fds, fd);
		return MIN(fd, 0);
	}
	for (uint32_t n = 0; n < count; n++) {
		struct bpf_link *link =
			bpf_program__attach_uprobe(program, on_return, how->pid, path, offsets[n]);

		if (!link)
			return -errno;
		vec_push(&probes->links, link);
	}
	return 0;
}

static int attach_library(struct probes *probes, const struct attachment *how,
			  const struct image *image)
{
	uint64_t offsets[ARRAY_SIZE(functions)];
	uint32_t count = 0;
	char path[32];

	for (size_t n = 0; n < ARRAY_SIZE(functions); n++) {
		struct symbol symbol;

		if (image_symbol(image, functions[n].name, &symbol) || !symbol.file_offset ||
		    probes_find(probes, symbol.address))
			continue;
		vec_push(&probes->sites, (struct site){&functions[n], symbol});
		offsets[count++] = symbol.file_offset;
	}
	if (!count)
		return 0;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", image_fd(image));
	return attach_offsets(probes, how, path, offsets, count, false)
		       ?: attach_offsets(probes, how, path, offsets, count, true);
}

int probes_attach(const struct target *target, const struct bpf_program *on_enter,
		  const struct bpf_program *on_return, bool many_a_link, struct probes **ret_probes,
		  struct error *err)
{
	const struct attachment how = {{on_enter, on_return}, many_a_link, target_pid(target)};
	AUTO(probes_free) struct probes *probes = xcalloc(1, sizeof(*probes));
	AUTO(maps_free) struct maps *maps = NULL;
	const struct mapping *first = NULL;
	int rc = check_seccomp(target, err) ?: maps_read(target, &maps, err);

	if (rc)
		return rc;
	for (int tried = 0; tried < LIBRARY_LIMIT && (first = maps_next_image(maps, first));) {
		AUTO(image_free) struct image *image = NULL;

		if (!text_starts_with(mapping_name(first), "libcudart") &&
		    !text_starts_with(mapping_name(first), "libcuda.so"))
			continue;
		tried++;
		if (image_open(target, first, &image, NULL) || image_fd(image) < 0)
			continue;
		rc = attach_library(probes, &how, image);
		if (rc) {
			error_set(err, rc, "cannot probe %s", mapping_name(first));
			return error_hint(err, rc, "uprobes need root, or CAP_SYS_ADMIN");
		}
	}
	if (!probes->sites.count)
		return error_say(err, -ENOENT, "process %d has loaded no CUDA library", how.pid);
	*ret_probes = MOVE(probes);
	return 0;
}

static void *remove_probes(void *argument)
{
	struct probes *probes = argument;

	vec_foreach(fd, &probes->link_fds)
		close(*fd);
	vec_foreach(link, &probes->links)
		bpf_link__destroy(*link);
	vec_free(&probes->link_fds);
	vec_free(&probes->links);
	vec_free(&probes->sites);
	free(probes);
	return NULL;
}

void probes_free(struct probes *probes)
{
	pthread_t thread;
	sigset_t all, before;

	if (!probes)
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	if (!probes->sites.count || pthread_create(&thread, NULL, remove_probes, probes))
		remove_probes(probes);
	else
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

const struct probed_function *probes_find(const struct probes *probes, uint64_t address)
{
	if (probes)
		vec_foreach(site, &probes->sites)
			if (address - site->symbol.address < MAX(site->symbol.size_bytes, 1))
				return site->function;
	return NULL;
}
