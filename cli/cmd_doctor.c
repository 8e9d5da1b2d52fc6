// SPDX-License-Identifier: Apache-2.0
/* gpusampd doctor: tries what each level needs, and says what would mend it. It touches no job. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "cli/record/options.h"
#include "daemon/base/clock.h"
#include "daemon/base/text.h"
#include "daemon/inject/inject.h"
#include "daemon/link/launch.h"
#include "daemon/sampler/sampler.h"
#include "daemon/session/family.h"
#include "daemon/target/cuda.h"

extern const struct command doctor_command;

/* What worked when it was tried. */
struct machine {
	bool ebpf, ptrace, launch;
};

static PRINTF_LIKE(3, 4) void say(const char *mark, const char *topic, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *text = xvasprintf(format, args);
	va_end(args);

	text_printf(stdout, "  %-4s%-8s%s", mark, topic, text);
	putchar('\n');
}

static void say_failure(const char *topic, const struct error *why)
{
	say("no", topic, "%s", why->message);
	if (why->hint[0])
		say("", "", "fix: %s", why->hint);
}

static bool in_container(void)
{
	return access("/.dockerenv", F_OK) == 0 || access("/run/.containerenv", F_OK) == 0;
}

/* The command that gives gpusampd a privilege, which a container needs @docker_options for. */
static void say_command(const char *docker_options, const char *pid)
{
	char self[PATH_MAX] = "";

	if (in_container())
		say("", "", "$ docker run %s ...", docker_options);
	else if (geteuid() != 0 && readlink("/proc/self/exe", self, sizeof(self) - 1) > 0)
		say("", "", strchr(self, ' ') ? "$ sudo '%s' attach %s" : "$ sudo %s attach %s",
		    self, pid);
}

static void check_driver(void)
{
	if (access("/proc/driver/nvidia/version", F_OK) == 0 || access("/dev/dxg", F_OK) == 0 ||
	    access("/dev/nvidiactl", F_OK) == 0) {
		say("yes", "driver", "NVIDIA's kernel driver is there");
		return;
	}
	say("no", "driver", "there is no sign of NVIDIA's kernel driver");
	say("", "", "fix: install it, or give the container a GPU (docker run --gpus all)");
}

static bool check_ebpf(const char *pid)
{
	const struct sampler_options options = {.method = SAMPLER_EBPF};
	AUTO(sampler_free) struct sampler *sampler = NULL;
	struct error why = {0};
	int rc = sampler_open(&options, &sampler, &why);

	if (rc == 0) {
		say("yes", "eBPF", "the sampler loads");
		return true;
	}
	say_failure("eBPF", &why);
	if (rc == -EPERM || rc == -EACCES)
		say_command("--cap-add BPF --cap-add PERFMON --cap-add SYS_PTRACE", pid);
	return false;
}

static pid_t start_idler(void)
{
	pid_t parent = getpid();
	pid_t pid = fork();

	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		while (getppid() == parent)
			pause();
		_exit(0);
	}
	return pid;
}

/* From a sibling, since Yama lets anyone trace a child, and a seccomp filter may kill the tracer.
 */
static bool sibling_can_trace(pid_t pid)
{
	pid_t tracer = fork();
	int status = 0;

	if (tracer == 0)
		_exit(ptrace(PTRACE_SEIZE, pid, NULL, NULL) < 0);
	return tracer > 0 && waitpid(tracer, &status, 0) == tracer && status == 0;
}

static bool check_ptrace(const char *pid)
{
	AUTO(target_free) struct target *target = NULL;
	struct error why = {0};
	pid_t idler = start_idler();

	if (idler < 0) {
		error_set(&why, -errno, "cannot start a process to try it on");
		say_failure("ptrace", &why);
		return false;
	}

	bool works = sibling_can_trace(idler);
	if (works) {
		say("yes", "ptrace", "attach can load the agent into a running job");
	} else {
		if (target_open(idler, &target, &why) == 0)
			target_explain_denial(target, "trace", &why);
		say("no", "ptrace", "attach may not load the agent into a running job");
		say("", "", "fix: %s", why.hint);
		say_command("--cap-add SYS_PTRACE", pid);
		say("", "", "$ gpusampd run --standby -- python train.py");
	}
	kill(idler, SIGKILL);
	waitpid(idler, NULL, 0);
	return works;
}

static bool check_launch(void)
{
	AUTO(launch_free) struct launch *launch = NULL;
	struct error why = {0};

	if (launch_prepare(false, &launch, &why) < 0) {
		say_failure("run", &why);
		return false;
	}
	say("yes", "run", "a job can be started with the agent in it");
	return true;
}

static enum level level_with(bool ebpf, bool agent)
{
	if (agent)
		return ebpf ? LEVEL_FULL : LEVEL_NO_EBPF;
	return ebpf ? LEVEL_NO_INJECT : LEVEL_CPU_ONLY;
}

static struct machine check_machine(const char *pid)
{
	struct utsname system;
	char user[64];

	uname(&system);
	identity_user_name(geteuid(), user, sizeof(user));
	text_printf(stdout, "This machine: Linux %s on %s, as %s", system.release, system.machine,
		    user);
	putchar('\n');
	check_driver();

	struct machine machine;
	machine.ebpf = check_ebpf(pid);
	machine.ptrace = check_ptrace(pid);
	machine.launch = check_launch();
	say("", "level", "at best %s for attach, and %s for run",
	    level_name(level_with(machine.ebpf, machine.ptrace)),
	    level_name(level_with(machine.ebpf, machine.launch)));
	return machine;
}

static void check_cuda(const struct relative *relative)
{
	AUTO(maps_free) struct maps *maps = NULL;
	struct cuda_use use = {0};

	if (maps_read(relative->target, &maps, NULL) == 0)
		use = cuda_use_read(relative->target, maps);
	if (relative->uses_cuda)
		say("yes", "CUDA", "it has started");
	else
		say("no", "CUDA", "it has not started; a recording steps up when it does");

	if (use.cupti) {
		say("yes", "CUPTI", "the job has the library loaded");
	} else if (relative->uses_cuda) {
		say("no", "CUPTI", "the job has not loaded it, so the agent has to find a copy");
		say("", "",
		    "fix: use a CUDA build of PyTorch from PyPI, or add the folder of "
		    "libcupti.so to the job's LD_LIBRARY_PATH");
	}
}

static bool check_agent(const struct relative *relative)
{
	struct error why = {0};

	if (relative->has_agent) {
		say("yes", "agent", "the job has one already");
		return true;
	}
	if (inject_check(relative->target, &why) < 0) {
		say_failure("agent", &why);
		return false;
	}
	say("yes", "agent", "nothing is seen to stop it being loaded");
	return true;
}

static void check_python(const struct family *family, const struct relative *relative,
			 const struct machine *machine)
{
	putchar('\n');
	text_printf(stdout, "Process %d: %s, of %s", target_pid(relative->target),
		    relative->identity.program, relative->identity.user);
	putchar('\n');
	if (relative->readable)
		say("yes", "Python", "%s", relative->python.version);
	else
		say("yes", "Python", "its memory is closed to us, but its agent can sample it");
	check_cuda(relative);

	bool agent = (relative->has_agent || machine->ptrace) && check_agent(relative);
	enum level level = level_with(machine->ebpf && relative->readable, agent);

	if (relative->uses_cuda)
		say("", "level", "%s%s", level_name(level),
		    agent ? ", unless another profiler has CUPTI" : "");
	else if (family_wants(family, relative))
		say("", "level", "cpu-only now, and %s once it uses CUDA", level_name(level));
	else
		say("", "level", "left out while it is idle, and %s once it uses CUDA",
		    level_name(level));
}

static int check_job(pid_t pid, const struct machine *machine)
{
	struct family family = {0};
	struct error why = {0};
	int rc = family_add_root(&family, pid, &why);

	if (rc == 0) {
		family_refresh(&family, monotonic_ns());
		rc = family_check(&family, &why);
	}
	if (rc < 0) {
		printf("\nProcess %d:\n", pid);
		say_failure("attach", &why);
	}
	vec_foreach(relative, &family.relatives)
		if ((*relative)->kind == RELATIVE_PROGRAM || family_wants(&family, *relative))
			check_python(&family, *relative, machine);
	family_free(&family);
	return rc < 0 ? EXIT_FAILURE : 0;
}

static int run(int argc, char **argv)
{
	static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
	int option = getopt_long(argc, argv, ":h", options, NULL);
	pid_t pid = 0;

	if (option == 'h')
		return command_help(&doctor_command);
	if (option != -1)
		return command_bad_option(&doctor_command, option, argv);
	if (argc - optind > 1)
		return command_misuse(&doctor_command, "doctor takes one PID at most");
	if (optind < argc && record_parse_pid(argv[optind], &pid) < 0)
		return command_misuse(&doctor_command, "'%s' is not a PID", argv[optind]);

	struct machine machine = check_machine(pid ? argv[optind] : "PID");
	return pid ? check_job(pid, &machine) : 0;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "say what works here, and what would mend the rest",
	.help = "Examples:\n"
		"  gpusampd doctor\n"
		"  sudo gpusampd doctor 4242\n"
		"\n"
		"Usage: gpusampd doctor [PID]\n"
		"\n"
		"Tries what each level of recording needs, and with a PID looks at that job too, without\n"
		"touching it. The exit status is 1 if the job cannot be recorded at all.\n",
	.run = run,
};
