// SPDX-License-Identifier: Apache-2.0
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>

#include "cli/trace/trace.h"

/* Traces are written with single quotes here. Times are microseconds. */
#define EVENT(category, name, pid, tid, start, duration, arguments)                                \
	"{'ph':'X','cat':'" category "','name':'" name "','pid':" #pid ",'tid':" #tid              \
	",'ts':" #start ",'dur':" #duration ",'args':{" arguments "}},"
#define SPAN(category, name, start, duration) EVENT(category, name, 9, 9, start, duration, "")
#define CALL(name, start, duration, id)                                                            \
	EVENT("cuda_runtime", name, 9, 9, start, duration, "'correlation':" #id)
#define KERNEL(start, duration, id)                                                                \
	EVENT("kernel", "k", 0, 7, start, duration, "'correlation':" #id)
#define TRACE(events) "{'traceEvents':[" events "{}]}"

static struct catalog *catalog;
static VEC(struct event) events;
static struct error err;

static void keep(UNUSED struct sink *sink, const struct event *event)
{
	vec_push(&events, *event);
}

static void forget(void)
{
	catalog_free(catalog);
	vec_free(&events);
}

TestSuite(trace, .fini = forget);

static int read_trace(const char *quoted)
{
	AUTO_FREE char *text = xstrdup(quoted);
	struct sink sink = {keep};

	for (char *at = text; (at = strchr(at, '\''));)
		*at = '"';
	forget();
	catalog = catalog_new();

	AUTO(input_free) struct input *input = input_from_memory("a/t.json", text, strlen(text));

	return trace_read(input, catalog, &sink, &err);
}

static size_t count(enum event_kind kind)
{
	size_t found = 0;

	vec_foreach(event, &events)
		found += event->kind == kind;
	return found;
}

static const struct event *nth(enum event_kind kind, size_t index)
{
	vec_foreach(event, &events)
		if (event->kind == kind && !index--)
			return event;
	cr_assert_fail("too few events of kind %d", kind);
	abort();
}

/* The functions of a stack, from the innermost, each followed by a space. */
static const char *functions(uint32_t stack)
{
	static char text[1024];
	char *at = text;

	for (*at = '\0'; stack; stack = catalog->stacks.items[stack].parent)
		at += sprintf(at, "%s ",
			      catalog_text(catalog, catalog_top(catalog, stack)->function));
	return text;
}

/* clang-format off */

Test(trace, the_header_may_follow_the_events)
{
	cr_assert_eq(read_trace("{'traceEvents':["
		CALL("cudaLaunchKernel", 10.001, 5, 1)
		EVENT("Trace", "PyTorch Profiler (0)", 1, 1, 1, 99, "")
		"{'args':{'correlation':1,'device':1},'dur':2,'ts':20,'name':'k','cat':'Kernel','ph':'X'}],"
		"'distributedInfo':{'pg_config':[{'rank':9}],'rank':3},'host_name':'node',"
		"'deviceProperties':[{'id':0,'name':'unused'},{'name':'H100','id':1}],"
		"'baseTimeNanoseconds':1700000000000000000}"), 0);

	const struct process *process = &catalog->processes.items[1];

	cr_assert(process->pid == 9 && process->rank == 3);
	cr_assert_str_eq(catalog_text(catalog, process->hostname), "node");
	cr_assert_str_eq(catalog_text(catalog, process->program), "t.json");
	cr_assert_eq(catalog->devices.count, 2);
	cr_assert_str_eq(catalog_text(catalog, catalog->devices.items[1].name), "H100");
	cr_assert_eq(nth(EVENT_COVERAGE, 0)->start_ns, 1700000000000010001);
	cr_assert_eq(nth(EVENT_COVERAGE, 1)->start_ns, 1700000000000022000);
}

Test(trace, work_follows_its_outermost_call_at_once)
{
	cr_assert_eq(read_trace(TRACE(
		KERNEL(50, 1, 2) KERNEL(25, 1, 99)
		EVENT("cuda_driver", "cuLaunchKernel", 9, 9, 10, 3, "'correlation':2")
		CALL("cudaLaunchKernel", 10, 5, 1)
		CALL("cudaMemsetAsync", 20, 1, 4) CALL("cudaPeekAtLastError", 20, 0, 3))), 0);

	const struct event *launch = nth(EVENT_CALL, 0);

	cr_assert_eq(count(EVENT_CALL), 3);
	cr_assert(launch->type == CALL_LAUNCH && launch->alias == 2 && !launch->flags);
	cr_assert(launch[1].kind == EVENT_OPERATION && launch[1].correlation == 1);
	cr_assert_eq(nth(EVENT_CALL, 2)->flags, FLAG_NO_WORK);
	cr_assert_eq(nth(EVENT_CALL, 2)[1].correlation, 99);
}

Test(trace, rocm_and_unnamed_calls_get_their_types)
{
	cr_assert_eq(read_trace(TRACE(
		CALL("hipMemcpyWithStream", 10, 5, 1)
		EVENT("kernel", "CopyDeviceToHost", 2, 0, 11, 1, "'correlation':1,'bytes':4")
		EVENT("cuda_runtime", "hipExtModuleLaunchKernel", 9, 9, 20, 1, "'stream':'0x5a'")
		CALL("hipDeviceSynchronize", 30, 1, 3)
		CALL("INVALID", 40, 1, 4) KERNEL(50, 1, 4))), 0);

	cr_assert_eq(nth(EVENT_CALL, 0)->flags, FLAG_SYNCHRONOUS | FLAG_DOWNLOAD);
	cr_assert_eq(nth(EVENT_CALL, 0)->amount, 4);
	cr_assert_neq(nth(EVENT_OPERATION, 0)->stream, 0);
	cr_assert(nth(EVENT_CALL, 1)->type == CALL_LAUNCH && nth(EVENT_CALL, 1)->stream);
	cr_assert_eq(nth(EVENT_CALL, 2)->type, CALL_DEVICE_SYNC);
	cr_assert_eq(nth(EVENT_CALL, 3)->type, CALL_LAUNCH);
}

Test(trace, an_event_wait_is_linked_to_the_call_that_recorded_it)
{
	cr_assert_eq(read_trace(TRACE(
		CALL("cudaEventRecord", 10, 1, 5) CALL("cudaEventSynchronize", 20, 9, 6)
		EVENT("cuda_sync", "Event Sync", 0, -1, 20, 9, "'correlation':6,'stream':-1,"
		      "'wait_on_stream':20,'wait_on_cuda_event_record_corr_id':5"))), 0);

	const struct event *record = nth(EVENT_CALL, 0) + 1, *wait = nth(EVENT_CALL, 1) + 1;

	cr_assert(record->kind == EVENT_LINK && record->correlation == 5 && record->stream == 20);
	cr_assert(wait->kind == EVENT_LINK && wait->correlation == 6 && wait->stream == 0);
	cr_assert(wait->cuda_event && wait->cuda_event == record->cuda_event);
	cr_assert_eq(count(EVENT_OPERATION), 0);
}

Test(trace, a_full_queue_goes_to_the_launch_under_way)
{
	cr_assert_eq(read_trace(TRACE(
		CALL("cudaLaunchKernel", 10, 90, 1)
		EVENT("cuda_runtime", "cudaEventQuery", 9, -5, 11, 80, "'correlation':2")
		EVENT("overhead", "Command Buffer Full", -1, 0, 12, 80, ""))), 0);

	cr_assert_eq(nth(EVENT_OVERHEAD, 0)->type, OVERHEAD_QUEUE_FULL);
	cr_assert_eq(nth(EVENT_OVERHEAD, 0)->owner, nth(EVENT_CALL, 0)->owner);
}

Test(trace, a_label_outlives_the_function_that_opened_it)
{
	cr_assert_eq(read_trace(TRACE(
		SPAN("user_annotation", "ProfilerStep#1", 1, 99)
		SPAN("user_annotation", "label", 12, 50)
		SPAN("python_function", "a (1)/b.py(3): main", 5, 90)
		SPAN("python_function", "c.py(7): __enter__", 10, 5)
		SPAN("cpu_op", "aten::item", 20, 10)
		SPAN("python_function", "<built-in method item at 0x7f00>", 20, 10)
		CALL("cudaStreamSynchronize", 19.9, 9, 1))), 0);

	const struct frame *main_frame = catalog_top(catalog, nth(EVENT_STATE, 0)->stack);

	cr_assert_str_eq(functions(nth(EVENT_CALL, 0)->stack),
			 "aten::item <built-in method item> label main ");
	cr_assert_str_eq(catalog_text(catalog, main_frame->file), "a (1)/b.py");
	cr_assert(main_frame->line == 3 && main_frame->kind == FRAME_FUNCTION);
	cr_assert_eq(nth(EVENT_STATE, count(EVENT_STATE) - 1)->stack, 0);
	cr_assert_eq(nth(EVENT_STEP, 0)->end_ns, 100000);
}

Test(trace, old_call_stacks_and_thread_ids_are_used)
{
	cr_assert_eq(read_trace(TRACE(
		EVENT("Operator", "loader", 9, '9', 5, 50, "'Call stack':'a.py(1): main'")
		EVENT("Operator", "aten::to", 9, '9', 10, 9,
		      "'External id':4,'Call stack':'b.py(8): fetch;a.py(1): main'")
		EVENT("Runtime", "cudaLaunchKernel", 9, '3021', 11, 2, "'external id':4"))), 0);

	cr_assert_str_eq(functions(nth(EVENT_CALL, 0)->stack), "aten::to loader fetch main ");
	cr_assert_eq(catalog->frames.items[catalog->stacks.items[1].frame].kind, FRAME_PYTHON);
	cr_assert_eq(catalog->threads.count, 2);
}

Test(trace, only_a_thread_that_runs_backward_for_another_is_autograd)
{
	cr_assert_eq(read_trace(TRACE(
		SPAN("cpu_op", "AddBackward0", 10, 9)
		EVENT("cpu_op", "autograd::engine::evaluate_function: X", 9, 10, 10, 9, "")
		EVENT("cpu_op", "aten::mm", 9, 11, 1, 5, "")
		EVENT("cpu_op", "MmBackward0", 9, 11, 10, 9, ""))), 0);

	vec_foreach(thread, &catalog->threads)
		cr_assert_eq(thread->autograd, thread->tid == 10);
}

Test(trace, missing_times_do_not_widen_the_window)
{
	cr_assert_eq(read_trace(TRACE(
		CALL("cudaLaunchKernel", 1e15, 5, 1) KERNEL(0, 1e15, 1)
		SPAN("cpu_op", "unfinished", 1e15, -1) SPAN("cpu_op", "never began", 0, 1e15))), 0);

	cr_assert_eq(nth(EVENT_COVERAGE, 1)->start_ns - nth(EVENT_COVERAGE, 0)->start_ns, 5000);
	cr_assert_eq(nth(EVENT_OPERATION, 0)->end_ns, 0);
	cr_assert_eq(nth(EVENT_LOSS, 0)->amount, 2);
}

Test(trace, reading_resumes_after_invalid_json)
{
	cr_assert_eq(read_trace(TRACE(
		"\n" EVENT("gpu_memcpy", "Memcpy", 0, 7, 10, 0, "'bytes':4,'bandwidth':inf")
		SPAN("cpu_op", "say 'hello'", 10, 5) KERNEL(20, 1, 1))), 1);

	cr_assert_str_eq(err.message, "a/t.json is not valid JSON in 2 places, the first at line 2");
	cr_assert_eq(count(EVENT_OPERATION), 2);
	cr_assert_eq(nth(EVENT_LOSS, 0)->amount, 1);
}

Test(trace, a_cut_anywhere_gives_whole_events_only)
{
	char text[] = TRACE(KERNEL(10, 1234, 1) KERNEL(20, 1234, 2));

	for (size_t size_bytes = strlen(text); size_bytes-- > 0;) {
		text[size_bytes] = '\0';
		cr_assert_eq(read_trace(text), strstr(text, "}}") ? 1 : -EBADMSG, "%s", text);
		cr_assert_not_null(strstr(err.message, "cut short"));
		vec_foreach(event, &events)
			if (event->kind == EVENT_OPERATION)
				cr_assert_eq(event->end_ns - event->start_ns, 1234000);
	}
}

Test(trace, what_would_give_wrong_figures_is_refused)
{
	cr_assert_eq(read_trace(TRACE(CALL("cudaFree", 10, 1, 1)
		EVENT("cuda_runtime", "cudaFree", 8, 8, 10, 1, "'correlation':1"))), -ENOTUNIQ);
	cr_assert_eq(read_trace(TRACE(KERNEL(10, 1, 1) KERNEL(1e15, 1, 2))), -ERANGE);
	cr_assert_eq(events.count, 0);
}

/* clang-format on */

Test(trace, no_event_begins_before_a_horizon_already_sent)
{
	AUTO_FREE char *text = NULL;
	size_t size_bytes;
	FILE *out = open_memstream(&text, &size_bytes);
	int64_t horizon_ns = 0;

	fputs("[", out);
	for (int i = 10000; i > 0; i--)
		fprintf(out, "{'ph':'X','cat':'%s','name':'n','tid':%d,'ts':%d,'dur':9},",
			i % 2 ? "cpu_op" : "cuda_runtime", i % 7, 10 * i);
	fputs("{}]", out);
	fclose(out);

	cr_assert_eq(read_trace(text), 0);
	cr_assert_gt(count(EVENT_HORIZON), 1);
	vec_foreach(event, &events) {
		cr_assert_geq(event->start_ns, horizon_ns);
		if (event->kind == EVENT_HORIZON)
			horizon_ns = event->start_ns;
	}
}
