// SPDX-License-Identifier: Apache-2.0
/* gpusampd serve: records the node's jobs, and serves them on a socket and over HTTP. */
#include <getopt.h>

#include "cli/command.h"
#include "cli/export/pprof.h"
#include "cli/html/html.h"
#include "daemon/service/config.h"
#include "daemon/service/service.h"

extern const struct command serve_command;

static void write_html(FILE *out, const Gpusampd__Report *report, const struct catalog *catalog)
{
	html_write(out, report, catalog, NULL);
}

static void write_pprof(FILE *out, const Gpusampd__Report *report, const char *measure,
			bool lines_in_names)
{
	pprof_write(out, report,
		    &(struct pprof_options){.measure = measure, .lines_in_names = lines_in_names});
}

static int run(int argc, char **argv)
{
	static const struct option long_options[] = {{"config", required_argument, NULL, 'c'},
						     {"socket", required_argument, NULL, 's'},
						     {"listen", required_argument, NULL, 'l'},
						     {"state-dir", required_argument, NULL, 'd'},
						     {"help", no_argument, NULL, 'h'},
						     {0}};
	struct service_options options = {.views = {write_html, write_pprof}};
	struct sockaddr_storage address;
	struct error err = {0};

	for (int option; (option = getopt_long(argc, argv, ":h", long_options, NULL)) != -1;) {
		if (option == 'c')
			options.config_path = optarg;
		else if (option == 's')
			options.socket = optarg;
		else if (option == 'l')
			options.listen = optarg;
		else if (option == 'd')
			options.state_dir = optarg;
		else if (option == 'h')
			return command_help(&serve_command);
		else
			return command_bad_option(&serve_command, option, argv);
	}
	if (optind < argc)
		return command_misuse(&serve_command, "serve takes no argument, but got '%s'",
				      argv[optind]);
	if (options.listen && strcmp(options.listen, "off") != 0 &&
	    config_parse_address(options.listen, &address) < 0)
		return command_misuse(&serve_command,
				      "--listen takes a numeric ADDRESS:PORT, or off, not '%s'",
				      options.listen);
	return service_run(&options, &err) < 0 ? command_fail(&err) : 0;
}

const struct command serve_command = {
	.name = "serve",
	.summary = "record every job on this node, for dashboards and for later",
	.help = "Examples:\n"
		"  sudo gpusampd serve                         what the systemd unit runs\n"
		"  sudo gpusampd serve --listen 0.0.0.0:9747   let Prometheus in from other hosts\n"
		"\n"
		"Usage: gpusampd serve [OPTION...]\n"
		"\n"
		"Finds the Python processes that use CUDA and records them, by default without loading\n"
		"anything into them. It serves a stream, /metrics, pprof profiles and HTML reports, and\n"
		"keeps a history for 'gpusampd report --since'. SIGHUP reloads the configuration.\n"
		"\n"
		"Options, which win over the configuration:\n"
		"  --config FILE        the settings (default: " CONFIG_DEFAULT_PATH
		", if it exists)\n"
		"  --socket PATH        the stream's socket (default: " CONFIG_DEFAULT_SOCKET ")\n"
		"  --listen ADDR:PORT   for HTTP, or off (default: " CONFIG_DEFAULT_LISTEN ")\n"
		"  --state-dir DIR      for the token and the history (default: " CONFIG_DEFAULT_STATE_DIR
		")\n",
	.run = run,
};
