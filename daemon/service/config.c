// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/config.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ini.h>
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/base/units.h"
#include "daemon/session/session.h"

#define DAY (86400 * SECOND)

enum value_kind {
	VALUE_PATH,
	VALUE_ADDRESS,
	VALUE_RULE,
	VALUE_SWITCH,
	VALUE_OVERHEAD,
	VALUE_NUMBER,
	VALUE_SIZE,
	VALUE_TIME,
	VALUE_TIME_OR_OFF,
};

struct setting {
	const char *section, *key;
	enum value_kind kind;
	size_t offset;
	int64_t least, most;
	const char *expected;
};

#define AT(field) offsetof(struct config, field)

static const struct setting settings[] = {
	{"service", "socket", VALUE_PATH, AT(socket), 0, 0, "a path"},
	{"service", "state_dir", VALUE_PATH, AT(state_dir), 0, 0, "a path"},
	{"service", "listen", VALUE_ADDRESS, AT(listen), 0, 0, "a numeric ADDRESS:PORT, or off"},
	{"service", "max_readers", VALUE_NUMBER, AT(max_readers), 1, 4096, "1 to 4096"},
	{"service", "reader_buffer", VALUE_SIZE, AT(reader_buffer_bytes), 1 << 10, 64 << 20,
	 "a size from 1k to 64M"},
	{"service", "top_lines", VALUE_NUMBER, AT(top_lines), 0, 100, "0 to 100"},
	{"discovery", "include", VALUE_RULE, AT(include), 0, 0, RULES_SYNTAX},
	{"discovery", "exclude", VALUE_RULE, AT(exclude), 0, 0, RULES_SYNTAX},
	{"discovery", "opt_in", VALUE_SWITCH, AT(opt_in), 0, 0, "yes or no"},
	{"discovery", "scan_every", VALUE_TIME, AT(scan_every_ns), 100 * MILLISECOND, DAY,
	 "a time from 100ms to 1d"},
	{"discovery", "max_jobs", VALUE_NUMBER, AT(max_jobs), 1, 1000, "1 to 1000"},
	{"tracing", "full_every", VALUE_TIME_OR_OFF, AT(full_every_ns), SECOND, DAY,
	 "a time from 1s to 1d, or off"},
	{"tracing", "full_for", VALUE_TIME, AT(full_for_ns), SECOND, 600 * SECOND,
	 "a time from 1s to 10m"},
	{"tracing", "allow_injection", VALUE_SWITCH, AT(allow_injection), 0, 0, "yes or no"},
	{"tracing", "sample_rate_hz", VALUE_NUMBER, AT(sample_rate_hz), 10, 1000, "10 to 1000"},
	{"tracing", "max_overhead", VALUE_OVERHEAD, AT(max_overhead), 0, 0,
	 SESSION_OVERHEAD_SYNTAX},
	{"history", "max_size", VALUE_SIZE, AT(history_bytes), 0, INT64_MAX,
	 "a size such as 500M or 1G"},
	{"history", "max_age", VALUE_TIME, AT(history_age_ns), SECOND, 3650 * DAY,
	 "a time such as 12h or 7d"},
	{"history", "write_every", VALUE_TIME, AT(write_every_ns), SECOND, 600 * SECOND,
	 "a time from 1s to 10m"},
};

struct parser {
	struct config *config;
	FILE *file;
	int line;
	int failed_line; /* the first that was refused here, and not by inih */
	struct error cause;
};

int config_parse_address(const char *text, struct sockaddr_storage *ret_address)
{
	const char *colon = strrchr(text, ':');
	size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;

	if (!digits || digits > 5 || colon[1 + digits] || atoi(colon + 1) > UINT16_MAX)
		return -EINVAL;

	uint16_t port = htons(atoi(colon + 1));
	int length = colon - text;
	if (length > 2 && text[0] == '[' && colon[-1] == ']') {
		AUTO_FREE char *host = xasprintf("%.*s", length - 2, text + 1);
		struct sockaddr_in6 *address = (struct sockaddr_in6 *)ret_address;

		*address = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
		return inet_pton(AF_INET6, host, &address->sin6_addr) == 1 ? (int)sizeof(*address)
									   : -EINVAL;
	}

	AUTO_FREE char *host = xasprintf("%.*s", length, text);
	struct sockaddr_in *address = (struct sockaddr_in *)ret_address;

	*address = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
	return inet_pton(AF_INET, strcmp(host, "localhost") ? host : "127.0.0.1",
			 &address->sin_addr) == 1
		       ? (int)sizeof(*address)
		       : -EINVAL;
}

static bool parse_number(const char *text, bool with_unit, int64_t *ret_number)
{
	static const char units[] = "kMGT";
	size_t digits = strspn(text, "0123456789");
	const char *unit = with_unit && text[digits] ? strchr(units, text[digits]) : NULL;

	if (!digits || digits > 18 || text[digits + (unit != NULL)])
		return false;
	return !__builtin_mul_overflow(atoll(text), unit ? 1LL << 10 * (unit - units + 1) : 1,
				       ret_number);
}

static bool parse_amount(const struct setting *setting, const char *text, int64_t *field)
{
	if (setting->kind == VALUE_TIME_OR_OFF && !strcmp(text, "off")) {
		*field = 0;
		return true;
	}

	bool parsed = setting->kind >= VALUE_TIME
			      ? units_parse_time(text, field) == 0
			      : parse_number(text, setting->kind == VALUE_SIZE, field);
	return parsed && *field >= setting->least && *field <= setting->most;
}

static bool replace_text(char **field, const char *text)
{
	free(*field);
	*field = xstrdup(text);
	return text[0];
}

static bool parse_value(const struct setting *setting, const char *text, void *field)
{
	struct sockaddr_storage address;

	switch (setting->kind) {
	case VALUE_PATH:
		return replace_text(field, text);
	case VALUE_ADDRESS:
		return (!strcmp(text, "off") || config_parse_address(text, &address) > 0) &&
		       replace_text(field, text);
	case VALUE_RULE:
		return rules_add(field, text) == 0;
	case VALUE_SWITCH:
		*(bool *)field = !strcmp(text, "yes");
		return *(bool *)field || !strcmp(text, "no");
	case VALUE_OVERHEAD:
		return session_parse_overhead(text, field) == 0;
	default:
		return parse_amount(setting, text, field);
	}
}

static int apply(struct config *config, const char *section, const char *key, const char *value,
		 struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		const struct setting *setting = &settings[i];

		if (strcmp(key, setting->key) != 0)
			continue;
		if (strcmp(section, setting->section) != 0)
			return error_say(err, -EINVAL, "%s belongs in the section [%s]", key,
					 setting->section);
		if (!parse_value(setting, value, (char *)config + setting->offset))
			return error_say(err, -EINVAL, "%s takes %s, not '%s'", key,
					 setting->expected, value);
		return 0;
	}
	return error_say(err, -EINVAL, "there is no setting '%s'", key);
}

static int take_setting(void *context, const char *section, const char *key, const char *value)
{
	struct parser *parser = context;

	if (!parser->failed_line && apply(parser->config, section, key, value, &parser->cause) < 0)
		parser->failed_line = parser->line;
	return !parser->failed_line;
}

/* inih would cut a long line in two, and join an indented one to the setting before it. */
static char *next_line(char *line, int room_bytes, void *context)
{
	struct parser *parser = context;

	if (parser->failed_line || !fgets(line, room_bytes, parser->file))
		return NULL;
	parser->line++;
	if (!strchr(line, '\n') && !feof(parser->file)) {
		parser->failed_line = parser->line;
		error_say(&parser->cause, 0, "this is not a line of text under %d characters",
			  room_bytes - 1);
		return NULL;
	}

	const char *text = line + strspn(line, " \t");
	return memmove(line, text, strlen(text) + 1);
}

static struct config *config_new(void)
{
	struct config *config = xcalloc(1, sizeof(*config));

	*config = (struct config){
		.socket = xstrdup(CONFIG_DEFAULT_SOCKET),
		.state_dir = xstrdup(CONFIG_DEFAULT_STATE_DIR),
		.listen = xstrdup(CONFIG_DEFAULT_LISTEN),
		.max_readers = 128,
		.reader_buffer_bytes = 256 << 10,
		.top_lines = 10,
		.scan_every_ns = 2 * SECOND,
		.max_jobs = 32,
		.full_for_ns = 5 * SECOND,
		.allow_injection = true,
		.sample_rate_hz = 100,
		.max_overhead = 0.01,
		.history_bytes = 1 << 30,
		.history_age_ns = 7 * DAY,
		.write_every_ns = 10 * SECOND,
	};
	return config;
}

static int parse_file(struct parser *parser, const char *path, struct error *err)
{
	int line = ini_parse_stream(next_line, parser, take_setting, parser);

	if (ferror(parser->file))
		return error_set(err, -errno, "cannot read %s", path);
	if (line && line != parser->failed_line)
		error_say(err, 0, "%s:%d: this is neither [SECTION] nor KEY = VALUE", path, line);
	else if (parser->failed_line)
		error_say(err, 0, "%s:%d: %s", path, parser->failed_line, parser->cause.message);
	else
		return 0;
	return error_hint(err, -EINVAL, "correct that line; docs/service.md lists the settings");
}

int config_read(const char *path, struct config **ret_config, struct error *err)
{
	AUTO(config_free) struct config *config = config_new();
	const char *name = path ?: CONFIG_DEFAULT_PATH;
	struct parser parser = {.config = config, .file = fopen(name, "re")};

	if (!parser.file && (path || errno != ENOENT))
		return error_hint(err, error_set(err, -errno, "cannot open %s", name),
				  "give --config a file that this user can read");
	if (parser.file) {
		int rc = parse_file(&parser, name, err);

		fclose(parser.file);
		if (rc < 0)
			return rc;
	}
	*ret_config = MOVE(config);
	return 0;
}

void config_free(struct config *config)
{
	if (!config)
		return;
	free(config->socket);
	free(config->state_dir);
	free(config->listen);
	rules_free(&config->include);
	rules_free(&config->exclude);
	free(config);
}
