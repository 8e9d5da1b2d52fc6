// SPDX-License-Identifier: Apache-2.0
/* The replay, on traces from real GPUs. */
#include <criterion/criterion.h>
#include <glob.h>

#include "cli/trace/trace.h"
#include "daemon/analysis/analysis.h"

struct outcome {
	struct analysis_adder adder;
	size_t waits, misplaced_waits;
	int64_t delay_ns; /* of the last call */
	uint32_t awaited_by_5894;
};

static void take_call(struct analysis_client *client, const struct call *call)
{
	struct outcome *outcome = CONTAINER_OF(client, struct outcome, adder.client);

	outcome->delay_ns = call->replayed_end_ns - call->event->end_ns;
	outcome->waits += call->wait != WAIT_NONE;
	outcome->misplaced_waits += call->wait && outcome->delay_ns;
	if (call->event->correlation == 5894)
		outcome->awaited_by_5894 = call->awaited_correlation;
}

static char *trace_path(const char *name)
{
	const char *folder = getenv("GPUSAMPD_TRACES") ?: "../shared/traces";

	if (access(folder, R_OK) != 0)
		cr_skip_test("no real traces at %s; set GPUSAMPD_TRACES to their folder", folder);
	return xasprintf("%s/%s", folder, name);
}

/* Gives the time that the device computed in @ret_compute_ns. */
static struct outcome replay(const char *path, double kernel_factor, int64_t *ret_compute_ns)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(tally_free) struct tally *tally = tally_new();
	AUTO(input_free) struct input *input = NULL;
	struct outcome outcome = {.adder = analysis_adder(tally)};
	AUTO(analysis_free)
	struct analysis *analysis = analysis_new(catalog, NULL, &outcome.adder.client);
	struct error err = {0};

	outcome.adder.client.call = take_call;
	analysis_scale_kernels(analysis, kernel_factor);
	cr_assert_eq(input_open(path, &input, &err), 0, "%s", err.message);
	cr_assert_eq(trace_read(input, catalog, analysis_sink(analysis), &err), 0, "%s",
		     err.message);
	analysis_finish(analysis);
	*ret_compute_ns = tally->sum.devices[0]->compute_ns;
	return outcome;
}

Test(replay, with_nothing_removed_every_wait_ends_when_it_did)
{
	AUTO_FREE char *pattern = trace_path("{*,*/*}.json.gz");
	glob_t found;
	size_t waits = 0;

	cr_assert_eq(glob(pattern, GLOB_BRACE, NULL, &found), 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int64_t compute_ns = 0;
		struct outcome outcome = replay(found.gl_pathv[i], 1, &compute_ns);

		cr_expect_eq(outcome.misplaced_waits, 0, "%s", found.gl_pathv[i]);
		waits += outcome.waits;
	}
	cr_assert_gt(waits, 4000);
	globfree(&found);
}

Test(replay, kernels_of_twice_the_length_delay_gpu_heavy_traces)
{
	static const char *const names[] = {
		"a100-streams-blocking-queuefull-pystack.json.gz",
		"a100-streams-nonblocking-queuefull-pystack.json.gz",
		"a100-recsys-cudagraph-nccl-queuefull.json.gz",
		"h100-owlv2-hidden-syncs-pystack.json.gz",
		"v100-resnet50-dataloader-bound-oldschema.json.gz",
	};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		AUTO_FREE char *path = trace_path(names[i]);
		int64_t compute_ns = 0;
		struct outcome outcome = replay(path, 2, &compute_ns);

		cr_expect_gt(outcome.delay_ns, compute_ns / 5, "%s: %lld of %lld", names[i],
			     (long long)outcome.delay_ns, (long long)compute_ns);
	}
}

/* HolisticTraceAnalysis asserts the same of this trace. */
Test(replay, a_device_sync_depends_on_the_published_kernel)
{
	AUTO_FREE char *path = trace_path("a100-alexnet-cudasync-coldstart.json.gz");
	int64_t compute_ns = 0;

	cr_assert_eq(replay(path, 1, &compute_ns).awaited_by_5894, 5889);
}
