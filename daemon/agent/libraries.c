/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/libraries.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "daemon/agent/lock.h"
#include "daemon/base/macros.h"

#define OLDEST_MAJOR 12
#define NEWEST_MAJOR 13
/* A thread that forks from a library's constructor holds what the agent is waiting for. */
#define FORK_WAIT_NS (200 * MILLISECOND)

struct driver_api driver;
struct cupti_api cupti;

static atomic_bool loader_lock;
static __thread bool forking_with_lock;

struct search {
	const char *prefix;
	char path[PATH_MAX];
};

static int match_library(struct dl_phdr_info *info, UNUSED size_t size_bytes, void *context)
{
	struct search *search = context;
	const char *slash = strrchr(info->dlpi_name, '/');
	const char *name = slash ? slash + 1 : info->dlpi_name;

	if (strncmp(name, search->prefix, strlen(search->prefix)) != 0)
		return 0;
	snprintf(search->path, sizeof(search->path), "%s", info->dlpi_name);
	return 1;
}

/* By its mapped path, since wheels load their libraries outside the search path and scope. */
static void *open_mapped(struct search *search)
{
	if (!dl_iterate_phdr(match_library, search))
		return NULL;
	return dlopen(search->path, RTLD_LAZY | RTLD_NOLOAD);
}

/* The N of "NAME.so.N", or 0. */
static uint32_t major_of(const char *path)
{
	const char *slash = strrchr(path, '/');
	const char *suffix = strstr(slash ? slash : path, ".so.");
	uint32_t major = 0;

	for (const char *at = suffix ? suffix + 4 : ""; *at >= '0' && *at <= '9'; at++)
		major = major * 10 + (*at - '0');
	return major;
}

static void *open_cupti_in(const char *folder, const char *relative, uint32_t major)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%slibcupti.so.%u", folder, relative, major);
	return dlopen(path, RTLD_LAZY);
}

/* Looks for the CUPTI that goes with the job's runtime: in its wheels, its toolkit, the system. */
static void *load_cupti(uint32_t *ret_major)
{
	static const char *const beside_runtime[] = {"/", "/../../cuda_cupti/lib/",
						     "/../extras/CUPTI/lib64/"};
	struct search runtime = {.prefix = "libcudart"};
	uint32_t wanted = dl_iterate_phdr(match_library, &runtime) ? major_of(runtime.path) : 0;
	char *slash = wanted ? strrchr(runtime.path, '/') : NULL;
	void *library = NULL;

	if (slash)
		*slash = '\0';
	for (uint32_t major = NEWEST_MAJOR; major >= OLDEST_MAJOR && !library; major--) {
		if (wanted && major != wanted)
			continue;
		for (size_t i = 0; slash && !library && i < ARRAY_SIZE(beside_runtime); i++)
			library = open_cupti_in(runtime.path, beside_runtime[i], major);
		if (!library)
			library = open_cupti_in("", "", major);
		if (!library)
			library = open_cupti_in("/usr/local/cuda", "/extras/CUPTI/lib64/", major);
		*ret_major = major;
	}
	return library;
}

#define FIND(api, name) ((api).name = dlsym(library, #name))

static enum agent_reason find_cupti(uint32_t *ret_major)
{
	struct search mapped = {.prefix = "libcupti"};
	void *library = open_mapped(&mapped);

	if (library)
		*ret_major = major_of(mapped.path);
	else
		library = load_cupti(ret_major);
	if (!library)
		return REASON_NO_CUPTI;
	if (*ret_major && (*ret_major < OLDEST_MAJOR || *ret_major > NEWEST_MAJOR))
		return REASON_CUPTI_VERSION;

	FIND(cupti, cuptiActivityEnableAllSyncRecords);
	bool found =
		FIND(cupti, cuptiGetVersion) && FIND(cupti, cuptiGetTimestamp) &&
		FIND(cupti, cuptiSubscribe) && FIND(cupti, cuptiUnsubscribe) &&
		FIND(cupti, cuptiEnableCallback) && FIND(cupti, cuptiActivityEnable) &&
		FIND(cupti, cuptiActivityDisable) && FIND(cupti, cuptiActivityRegisterCallbacks) &&
		FIND(cupti, cuptiActivityFlushAll) && FIND(cupti, cuptiActivityGetNextRecord) &&
		FIND(cupti, cuptiActivityGetNumDroppedRecords) && FIND(cupti, cuptiFinalize);
	return found && cupti.cuptiGetVersion(&cupti.version) == 0 ? REASON_NONE : REASON_NO_CUPTI;
}

static bool find_driver(void)
{
	struct search mapped = {.prefix = "libcuda.so"};
	void *library = open_mapped(&mapped);

	if (!library)
		return false;
	/* Only the second version tells the instances of a partitioned device apart. */
	driver.cuDeviceGetUuid = dlsym(library, "cuDeviceGetUuid_v2");
	return (driver.cuDeviceGetUuid || FIND(driver, cuDeviceGetUuid)) &&
	       FIND(driver, cuDeviceGet) && FIND(driver, cuDeviceGetName) &&
	       FIND(driver, cuDeviceGetCount);
}

static bool enter_loader(void)
{
	return lock_take(&loader_lock, SECOND);
}

static void leave_loader(void)
{
	/* On a thread of the job's, a failure of ours must not become the job's next dlerror(). */
	dlerror();
	lock_release(&loader_lock);
}

bool libraries_find_driver(void)
{
	if (driver.cuDeviceGetCount)
		return true;
	if (!enter_loader())
		return false;

	bool found = find_driver();
	leave_loader();
	return found;
}

enum agent_reason libraries_find_cupti(uint32_t *ret_major)
{
	if (cupti.version)
		return REASON_NONE;
	if (!enter_loader())
		return REASON_NO_CUDA;

	enum agent_reason reason = find_cupti(ret_major);
	leave_loader();
	return reason;
}

void *libraries_python_symbol(const char *name)
{
	if (!enter_loader())
		return NULL;

	void *symbol = dlsym(RTLD_DEFAULT, name);
	if (!symbol) {
		struct search mapped = {.prefix = "libpython3."};
		void *library = open_mapped(&mapped);

		symbol = library ? dlsym(library, name) : NULL;
	}
	leave_loader();
	return symbol;
}

void libraries_before_fork(void)
{
	forking_with_lock = lock_take(&loader_lock, FORK_WAIT_NS);
}

void libraries_after_fork(void)
{
	if (forking_with_lock)
		lock_release(&loader_lock);
}
