/* SPDX-License-Identifier: Apache-2.0 */
/*
 * CUPTI's clock. By default it is CLOCK_REALTIME with an offset and a drift, so that a client which
 * does not calibrate is found out. A client may replace it with one in any unit, and records are
 * then interpolated onto that one, including those made before the change.
 */
#include "internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(CUpti_TimestampCallbackFunc) replacement;
static struct clock_map registered; /* both clocks when the replacement was registered */
static struct clock_map own;
static int registrations;
static _Atomic int kernels_to_corrupt;

static void start_own_clock(void)
{
	const struct sim_settings *settings = sim_settings();

	own.driver_ns = sim_now_ns();
	own.client = own.driver_ns + (uint64_t)sim_realtime_offset_ns() +
		     (uint64_t)settings->clock_offset_ns;
	own.slope = 1 + (double)settings->clock_drift_ppm / 1e6;
}

static const struct clock_map *own_clock(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_own_clock);
	return &own;
}

uint64_t clock_convert(const struct clock_map *map, uint64_t driver_ns)
{
	double since_ns = (double)(int64_t)(driver_ns - map->driver_ns);

	return map->client + (uint64_t)(int64_t)(since_ns * map->slope);
}

/* Reads both clocks at one moment, taking the reading that was least disturbed. */
static struct clock_map read_both(CUpti_TimestampCallbackFunc clock)
{
	struct clock_map best = {.slope = 1};
	uint64_t best_width_ns = UINT64_MAX;

	for (int i = 0; i < 5; i++) {
		uint64_t before_ns = sim_now_ns();
		uint64_t client = clock();
		uint64_t width_ns = sim_now_ns() - before_ns;

		if (width_ns < best_width_ns) {
			best_width_ns = width_ns;
			best.driver_ns = before_ns + width_ns / 2;
			best.client = client;
		}
	}
	return best;
}

struct clock_map clock_map_now(void)
{
	pthread_mutex_lock(&lock);
	CUpti_TimestampCallbackFunc clock = replacement;
	struct clock_map then = registered;
	pthread_mutex_unlock(&lock);
	if (!clock)
		return *own_clock();

	struct clock_map now = read_both(clock);
	now.slope = (double)(now.client - then.client) / (double)(now.driver_ns - then.driver_ns);
	return now;
}

bool clock_corrupts_kernel(void)
{
	return kernels_to_corrupt > 0 && kernels_to_corrupt-- > 0;
}

void clock_reset(void)
{
	pthread_mutex_lock(&lock);
	replacement = NULL;
	registrations = 0;
	kernels_to_corrupt = 0;
	pthread_mutex_unlock(&lock);
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc funcTimestamp)
{
	cupti_start(__func__);
	if (!funcTimestamp)
		return CUPTI_ERROR_INVALID_PARAMETER;

	struct clock_map now = read_both(funcTimestamp);
	pthread_mutex_lock(&lock);
	registered = now;
	replacement = funcTimestamp;
	/* Each registration after the first spoils one more leading kernel (pytorch#192021). */
	kernels_to_corrupt = registrations++;
	pthread_mutex_unlock(&lock);
	return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *timestamp)
{
	if (!timestamp)
		return CUPTI_ERROR_INVALID_PARAMETER;

	CUpti_TimestampCallbackFunc clock = replacement;
	const struct clock_map *map = own_clock();
	*timestamp = clock ? clock() : clock_convert(map, sim_now_ns());
	return CUPTI_SUCCESS;
}
