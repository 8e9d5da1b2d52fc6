// SPDX-License-Identifier: Apache-2.0
/*
 * The ranks of a distributed job, side by side. A collective's kernel runs until the last rank has
 * joined it, so the rank that the others wait for is the one with the least time in NCCL's kernels.
 * Ranks take part in the same collectives, so their figures are compared for an equal number of
 * those: windows differ, and a rank that starts a traced step late has a short one.
 */
#include "daemon/analysis/devices.h"
#include "daemon/report/draft.h"

/* A straggler has at most this part of the usual NCCL time, and costs this share of all time. */
#define STANDS_OUT 0.75
#define COSTLY 0.02
/* The part of the others' wait that a line or a cause must account for to be listed. */
#define LISTED 0.05
#define LINES_LISTED 5

struct rank {
	Gpusampd__RankReport *row;
	const struct process *process;
	int64_t traced_ns, collectives;
	int64_t compute_sum_ns, communication_sum_ns; /* of its own kernels, overlaps and all */
	int64_t busiest_ns;			      /* of its devices */
	double weight; /* scales its times to the straggler's collectives; 0 if it has none */
};

struct ranks {
	struct draft *draft;
	VEC(struct rank) all;
	struct map numbers;	  /* by process */
	VEC(struct rank *) peers; /* those with time in NCCL, least first */
};

/* What the straggler has on one line, or in all, beyond the mean of the others. */
struct excess {
	uint32_t frame;
	double device_ns, idle_ns[CAUSES];
};

static uint32_t process_of(const struct draft *draft, uint32_t thread)
{
	return draft->catalog->threads.items[thread].process;
}

static struct rank *rank_of(const struct ranks *ranks, uint32_t process)
{
	uint64_t number = map_get(&ranks->numbers, process);

	return number ? &ranks->all.items[number - 1] : NULL;
}

/* Launchers and DataLoader workers can have a rank's variables, but they leave the GPU alone. */
static struct map find_gpu_users(const struct draft *draft)
{
	struct map users = {0};

	rows_foreach(row, draft->sum, kernels)
		*map_at(&users, process_of(draft, row->thread)) = true;
	rows_foreach(row, draft->sum, threads)
		if (row->blocked_ns)
			*map_at(&users, process_of(draft, row->thread)) = true;
	return users;
}

static void add_rank(struct ranks *ranks, const struct process *process)
{
	struct draft *draft = ranks->draft;
	Gpusampd__RankReport *row = APPEND(draft, draft->report, ranks, rank_report);

	if (process->rank >= 0)
		SET(row, rank, process->rank);
	row->hostname = process->hostname ? draft_text(draft, process->hostname) : NULL;
	SET(row, pid, process->pid);
	vec_push(&ranks->all, (struct rank){.row = row, .process = process});
}

/* Several recordings of one process make one rank. */
static void enrol(struct ranks *ranks, uint32_t id, struct map *by_identity)
{
	const struct process *process = &ranks->draft->catalog->processes.items[id];
	uint64_t *number = map_at(by_identity, map_key(process->rank, process->pid));
	const struct process *known = *number ? ranks->all.items[*number - 1].process : NULL;

	if (!known || known->hostname != process->hostname || known->program != process->program ||
	    known->job != process->job) {
		add_rank(ranks, process);
		*number = ranks->all.count;
	}
	*map_at(&ranks->numbers, id) = *number;
}

static void collect_processes(struct ranks *ranks)
{
	const struct draft *draft = ranks->draft;
	struct map users = find_gpu_users(draft), by_identity = {0};

	rows_foreach(time, draft->sum, processes) {
		if (!map_get(&users, time->process))
			continue;
		if (!rank_of(ranks, time->process))
			enrol(ranks, time->process, &by_identity);

		struct rank *rank = rank_of(ranks, time->process);
		if ((int)time->level >= LEVEL_NO_INJECT)
			SET(rank->row, covered_ns, rank->row->covered_ns + time->covered_ns);
		rank->traced_ns += (int)time->level >= LEVEL_TRACE ? time->covered_ns : 0;
	}
	rows_foreach(time, draft->sum, threads) {
		struct rank *rank = rank_of(ranks, process_of(draft, time->thread));

		if (rank)
			SET(rank->row, blocked_ns, rank->row->blocked_ns + time->blocked_ns);
	}
	map_free(&users);
	map_free(&by_identity);
}

static bool is_collective(const struct draft *draft, const Gpusampd__KernelTime *work)
{
	return (int)work->type == OPERATION_KERNEL &&
	       devices_is_communication(draft_text(draft, work->kernel));
}

static void collect_kernels(struct ranks *ranks)
{
	rows_foreach(work, ranks->draft->sum, kernels) {
		struct rank *rank = rank_of(ranks, process_of(ranks->draft, work->thread));

		if (rank && is_collective(ranks->draft, work)) {
			rank->collectives += work->launches;
			rank->communication_sum_ns += work->device_ns;
		} else if (rank && (int)work->type == OPERATION_KERNEL) {
			rank->compute_sum_ns += work->device_ns;
		}
	}
}

/*
 * Gives each device's process. Every rank may touch GPU 0, so being first proves little: a device
 * belongs to the process whose work ended most of its idle time.
 */
static struct map find_owners(const struct draft *draft)
{
	struct map owners = {0}, idle_ns = {0};

	rows_foreach(time, draft->sum, devices)
		*map_at(&owners, time->device) =
			draft->catalog->devices.items[time->device].process;
	rows_foreach(idle, draft->sum, idles) {
		uint32_t process = process_of(draft, idle->thread);
		uint64_t ns = *map_at(&idle_ns, map_key(idle->device, process)) += idle->idle_ns;
		uint64_t *owner = map_at(&owners, idle->device);

		if (process && ns > map_get(&idle_ns, map_key(idle->device, *owner)))
			*owner = process;
	}
	map_free(&idle_ns);
	return owners;
}

static void add_device_time(Gpusampd__RankReport *row, const Gpusampd__DeviceTime *time)
{
	SET(row, device_covered_ns, row->device_covered_ns + time->covered_ns);
	SET(row, compute_ns, row->compute_ns + time->compute_ns);
	SET(row, communication_ns, row->communication_ns + time->communication_ns);
	SET(row, exposed_communication_ns,
	    row->exposed_communication_ns + time->exposed_communication_ns);
	SET(row, idle_ns, row->idle_ns + time->covered_ns - time->busy_ns);
}

static void collect_devices(struct ranks *ranks)
{
	struct draft *draft = ranks->draft;
	struct map owners = find_owners(draft);
	bool are_shared = false;

	rows_foreach(time, draft->sum, devices) {
		struct rank *rank = rank_of(ranks, map_get(&owners, time->device));

		if (rank)
			rank->busiest_ns = MAX(rank->busiest_ns, time->busy_ns);
	}
	vec_foreach(rank, &ranks->all)
		are_shared |=
			rank->compute_sum_ns + rank->communication_sum_ns && !rank->busiest_ns;

	/* As in the verdict, a device that is only touched does not count. */
	rows_foreach(time, draft->sum, devices) {
		struct rank *rank = rank_of(ranks, map_get(&owners, time->device));

		if (!are_shared && rank && time->busy_ns >= rank->busiest_ns / 20)
			add_device_time(rank->row, time);
	}
	/* A shared device's idle and exposed time are no one rank's. */
	vec_foreach(rank, &ranks->all) {
		if (are_shared && rank->traced_ns) {
			SET(rank->row, device_covered_ns, rank->traced_ns);
			SET(rank->row, compute_ns, rank->compute_sum_ns);
			SET(rank->row, communication_ns, rank->communication_sum_ns);
		}
	}
	map_free(&owners);
}

static double communication_share(const struct rank *rank)
{
	return (double)rank->row->communication_ns / rank->row->device_covered_ns;
}

static double scaled_communication_ns(const struct rank *rank)
{
	return rank->row->communication_ns * rank->weight;
}

static int by_scaled_communication(const void *a, const void *b)
{
	return COMPARE(scaled_communication_ns(*(struct rank *const *)a),
		       scaled_communication_ns(*(struct rank *const *)b));
}

static void choose_peers(struct ranks *ranks)
{
	bool can_count = true;

	vec_foreach(rank, &ranks->all) {
		if (rank->row->communication_ns > 0 && rank->row->device_covered_ns > 0) {
			vec_push(&ranks->peers, rank);
			can_count &= rank->collectives > 0;
		}
	}
	vec_foreach(peer, &ranks->peers)
		(*peer)->weight =
			1.0 / (can_count ? (*peer)->collectives : (*peer)->row->device_covered_ns);
	vec_sort(&ranks->peers, by_scaled_communication);
	for (size_t i = ranks->peers.count; i-- > 0;)
		ranks->peers.items[i]->weight /= ranks->peers.items[0]->weight;
}

static bool are_one_job(const struct ranks *ranks)
{
	struct map seen = {0};
	bool is_one = true;

	vec_foreach(peer, &ranks->peers) {
		const struct process *process = (*peer)->process;

		is_one &= process->job == ranks->peers.items[0]->process->job &&
			  (process->rank < 0 || !(*map_at(&seen, process->rank))++);
	}
	map_free(&seen);
	return is_one;
}

/* The middle one of the others, or the lower of two. */
static const struct rank *usual_peer(const struct ranks *ranks)
{
	return ranks->peers.items[ranks->peers.count / 2];
}

static char *reason_for_none(const struct ranks *ranks)
{
	if (!ranks->draft->knows_device)
		return "this level does not see NCCL's kernels";
	if (!ranks->peers.count)
		return "no NCCL kernel ran";
	if (ranks->peers.count == 1)
		return "only one rank was seen in NCCL's kernels; give the recordings of all ranks together";
	if (!are_one_job(ranks))
		return "these processes are of several jobs or runs; give the recordings of one";

	const struct rank *least = ranks->peers.items[0], *usual = usual_peer(ranks);
	if (scaled_communication_ns(least) > STANDS_OUT * scaled_communication_ns(usual) ||
	    communication_share(usual) - communication_share(least) < COSTLY)
		return "no rank spends much less time in NCCL's kernels than the others";
	return NULL;
}

/* The straggler's time counts for it, and each other rank's against it. */
static double excess_ns(const struct ranks *ranks, uint32_t thread, int64_t ns)
{
	const struct rank *rank = rank_of(ranks, process_of(ranks->draft, thread));

	if (rank == ranks->peers.items[0])
		return ns;
	return rank ? -ns * rank->weight / (ranks->peers.count - 1) : 0;
}

struct excesses {
	VEC(struct excess) lines;
	struct map numbers; /* by frame */
	struct excess total;
};

static struct excess *excess_at(struct draft *draft, struct excesses *excesses, uint32_t stack)
{
	uint32_t frame = line_of(draft, stack)->frame;
	uint64_t *number = map_at(&excesses->numbers, frame);

	if (!*number) {
		vec_push(&excesses->lines, (struct excess){.frame = frame});
		*number = excesses->lines.count;
	}
	return &excesses->lines.items[*number - 1];
}

static void collect_excesses(const struct ranks *ranks, struct excesses *excesses)
{
	struct draft *draft = ranks->draft;

	rows_foreach(idle, draft->sum, idles) {
		uint32_t cause = figures_cause_of(draft, idle);
		double ns = excess_ns(ranks, idle->thread, idle->idle_ns);

		/* A rank that started early idles for longer, and holds nobody up. */
		if (ns == 0 || cause == CAUSE(START_UP))
			continue;
		excess_at(draft, excesses, idle->stack)->idle_ns[cause] += ns;
		excesses->total.idle_ns[cause] += ns;
	}
	rows_foreach(work, draft->sum, kernels)
		if (work->stack && work->device_ns && !is_collective(draft, work))
			excess_at(draft, excesses, work->stack)->device_ns +=
				excess_ns(ranks, work->thread, work->device_ns);
}

static void add_extra_line(struct draft *draft, const struct excess *excess, double least_ns)
{
	double idle_ns = 0;
	size_t main = 0;

	for (size_t cause = 0; cause < CAUSES; cause++) {
		idle_ns += excess->idle_ns[cause];
		main = excess->idle_ns[cause] > excess->idle_ns[main] ? cause : main;
	}
	if (idle_ns + excess->device_ns < least_ns)
		return;

	Gpusampd__ExtraLine *row = APPEND(draft, draft->report->straggler, lines, extra_line);
	SET_PLACE(draft, row, excess->frame);
	SET(row, extra_ns, idle_ns + excess->device_ns);
	row->cause = excess->device_ns > idle_ns ? "device_work" : (char *)figures_cause_name(main);
}

static void add_extras(const struct ranks *ranks)
{
	struct draft *draft = ranks->draft;
	Gpusampd__Straggler *straggler = draft->report->straggler;
	double least_ns = MAX(1, LISTED * straggler->others_wait_ns);
	struct excesses excesses = {0};

	collect_excesses(ranks, &excesses);
	vec_foreach(excess, &excesses.lines)
		add_extra_line(draft, excess, least_ns);
	for (size_t cause = 0; cause < CAUSES; cause++)
		if (excesses.total.idle_ns[cause] >= least_ns)
			ADD_SHARE(draft, straggler, idle_causes, figures_cause_name(cause),
				  excesses.total.idle_ns[cause]);
	SORT_BY(straggler, lines, extra_ns);
	SORT_BY(straggler, idle_causes, ns);
	straggler->n_lines = MIN(straggler->n_lines, LINES_LISTED);
	vec_free(&excesses.lines);
	map_free(&excesses.numbers);
}

static void add_straggler(const struct ranks *ranks)
{
	struct draft *draft = ranks->draft;
	const struct rank *least = ranks->peers.items[0], *usual = usual_peer(ranks);
	Gpusampd__Straggler *straggler = NEW(draft, draft->report->straggler, straggler);
	int64_t wait_ns = scaled_communication_ns(usual) - least->row->communication_ns;
	int64_t unseen_ns = usual->traced_ns * usual->weight - least->traced_ns;

	if (least->row->has_rank)
		SET(straggler, rank, least->row->rank);
	straggler->hostname = least->row->hostname;
	SET(straggler, pid, least->row->pid);
	SET(straggler, communication_ns, least->row->communication_ns);
	SET(straggler, others_wait_ns, wait_ns);
	if (unseen_ns > wait_ns / 2)
		SET(straggler, unrecorded_ns, unseen_ns);
	add_extras(ranks);
}

static char *name_straggler(struct draft *draft)
{
	const Gpusampd__Straggler *straggler = draft->report->straggler;
	char *name = straggler->has_rank
			     ? draft_format(draft, "rank %lld", (long long)straggler->rank)
			     : draft_format(draft, "pid %lld", (long long)straggler->pid);

	return straggler->hostname ? draft_format(draft, "%s on %s", name, straggler->hostname)
				   : name;
}

static void add_straggler_finding(const struct ranks *ranks)
{
	struct draft *draft = ranks->draft;
	const Gpusampd__Straggler *straggler = draft->report->straggler;
	const struct rank *least = ranks->peers.items[0], *usual = usual_peer(ranks);
	const Gpusampd__ExtraLine *line = straggler->n_lines ? straggler->lines[0] : NULL;
	double lost_share =
		MIN(communication_share(usual) - communication_share(least),
		    straggler->others_wait_ns / (usual->row->device_covered_ns * usual->weight));
	/* Every rank would gain alike, and savings are summed over processes. */
	Gpusampd__Finding *finding =
		finding_new(draft, "straggler", 0, MIN(1, lost_share) * draft->process_ns, true);

	finding->evidence = draft_format(
		draft,
		"The other ranks wait for %s: it is in NCCL's kernels for %s, where they usually are for %s.",
		name_straggler(draft), units_time(straggler->communication_ns).text,
		units_time(straggler->communication_ns + straggler->others_wait_ns).text);
	finding->function = name_straggler(draft);
	if (straggler->has_unrecorded_ns) {
		finding->evidence = draft_format(
			draft,
			"%s Its recording of those collectives is %s shorter, so what delayed it lies outside.",
			finding->evidence, units_time(straggler->unrecorded_ns).text);
		finding->advice = "Record several steps, to see what this rank does between them.";
	} else if (line && line->extra_ns >= straggler->others_wait_ns / 4) {
		finding->file = line->file;
		finding->line = line->line;
		finding->function = line->function;
		finding->source = line->source;
		finding->evidence = draft_format(
			draft, "%s This line takes %s more there than on the others, most in %s.",
			finding->evidence, units_time(line->extra_ns).text,
			report_extra_in_words(line->cause));
		finding->advice =
			"Share this work evenly among the ranks, or take it out of the step. A faster network would not help.";
	} else {
		finding->evidence =
			draft_format(draft, "%s No one line accounts for that.", finding->evidence);
		finding->advice =
			"Compare its CPUs, its GPU's clock and the size of its batches with the others'. --by rank lists what it has beyond them.";
	}
}

const char *report_extra_in_words(const char *cause)
{
	return strcmp(cause, "device_work") ? report_cause_in_words(cause) : "work on the GPU";
}

static int by_rank(const void *a, const void *b)
{
	const Gpusampd__RankReport *x = *(Gpusampd__RankReport *const *)a;
	const Gpusampd__RankReport *y = *(Gpusampd__RankReport *const *)b;

	return COMPARE(y->has_rank, x->has_rank) ?: COMPARE(x->rank, y->rank) ?: COMPARE(x->pid, y->pid);
}

void add_ranks(struct draft *draft)
{
	Gpusampd__Report *report = draft->report;
	struct ranks ranks = {.draft = draft};

	vec_reserve(&ranks.all, report->n_processes);
	vec_reserve(&ranks.peers, report->n_processes);
	collect_processes(&ranks);
	collect_kernels(&ranks);
	collect_devices(&ranks);
	choose_peers(&ranks);
	report->no_straggler_reason = reason_for_none(&ranks);
	if (!report->no_straggler_reason) {
		add_straggler(&ranks);
		add_straggler_finding(&ranks);
	}
	if (report->n_ranks)
		qsort(report->ranks, report->n_ranks, sizeof(*report->ranks), by_rank);
	vec_free(&ranks.all);
	vec_free(&ranks.peers);
	map_free(&ranks.numbers);
}

int64_t collective_wait_ns(const struct draft *draft, const struct draft_line *line)
{
	int64_t waited_ns = 0;
	int64_t exposed_ns = draft->busy_ns - draft->compute_ns - draft->exposed_transfer_ns;

	rows_foreach(awaited, line->row, waited_for)
		rows_foreach(kernel, awaited, kernels)
			waited_ns += devices_is_communication(kernel->name) ? kernel->ns : 0;
	/* Communication that hides behind other kernels holds nobody up. */
	return MIN(waited_ns, exposed_ns);
}

void add_collective_wait(struct draft *draft, const struct draft_line *line)
{
	Gpusampd__Finding *finding = finding_new(draft, "collective_wait", line->frame, -1, false);

	finding->evidence = draft_format(
		draft,
		"It waits for the GPU for %s, %s of that behind NCCL's kernels, which run until every rank has joined.",
		units_time(line->figures.blocked_ns).text,
		units_share(collective_wait_ns(draft, line), line->figures.blocked_ns).text);
	if (draft->report->straggler)
		finding->advice =
			draft_format(draft, "Look at %s, which joins last.", name_straggler(draft));
	else if (draft->report->n_ranks < 2)
		finding->advice =
			"Record every rank, and give the files to 'gpusampd report --by rank' to see whether one is late.";
	else
		finding->advice =
			"No one rank is seen to be late. Send less or less often (no_sync() while accumulating, a compression hook), overlap it with compute, or even out batch sizes.";
}
