// SPDX-License-Identifier: Apache-2.0
#include "cli/record/output.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>

#include "daemon/base/alloc.h"
#include "daemon/base/text.h"
#include "daemon/base/units.h"
#include "daemon/base/vec.h"

struct output {
	struct outlet outlet;
	struct recording_writer *writer;
	char *path;
	int fd;
	mode_t type;
	uid_t uid; /* of the user who asked */
	gid_t gid;
	bool as_user;  /* it is reached with that user's rights rather than ours */
	bool borrowed; /* it is the standard output, which the shell has set up */
	bool created;
	bool begun;
	VEC(char) early; /* what came before the first flush, which is when the window opens */
	int status;
};

int output_check_pattern(const char *pattern, struct error *err)
{
	if (!pattern[0])
		return error_say(err, -EINVAL, "--output takes a file name, or - for a pipe");
	for (const char *at = strchr(pattern, '%'); at; at = strchr(at + 2, '%'))
		if (!at[1] || !strchr("hprj%", at[1]))
			return error_say(
				err, -EINVAL,
				"--output knows %%h, %%p, %%r, %%j and %%%%, but not '%.2s'", at);
	return 0;
}

/* The job chooses its own labels, and must not choose the folder with them. */
static void put_label(FILE *out, const char *label)
{
	for (; *label; label++)
		fputc(isalnum((unsigned char)*label) || *label == '-' ? *label : '_', out);
}

static void put_field(FILE *out, char field, const struct output_names *names)
{
	char hostname[HOST_NAME_MAX + 1] = "";

	switch (field) {
	case 'h':
		gethostname(hostname, sizeof(hostname) - 1);
		fputs(hostname, out);
		break;
	case 'p':
		fprintf(out, "%d", names->pid);
		break;
	case 'r':
		fprintf(out, "%d", MAX(names->rank, 0));
		break;
	case 'j':
		put_label(out, names->job && names->job[0] ? names->job : "0");
		break;
	default:
		fputc(field, out);
	}
}

char *output_expand(const char *pattern, const struct output_names *names)
{
	char *path = NULL;
	size_t size_bytes = 0;
	FILE *out = open_memstream(&path, &size_bytes);

	if (!out)
		return xstrdup(pattern);
	for (const char *at = pattern; *at; at++) {
		if (*at == '%' && at[1])
			put_field(out, *++at, names);
		else
			fputc(*at, out);
	}
	fclose(out);
	return path;
}

static unsigned int id_under_sudo(const char *variable, unsigned int own_id)
{
	const char *text = getenv(variable);
	char *end;

	if (geteuid() != 0 || !text || !isdigit((unsigned char)text[0]))
		return own_id;

	unsigned long id = strtoul(text, &end, 10);
	return *end || id >= UINT_MAX ? own_id : id;
}

void output_owner(uid_t *ret_uid, gid_t *ret_gid)
{
	*ret_uid = id_under_sudo("SUDO_UID", geteuid());
	*ret_gid = id_under_sudo("SUDO_GID", getegid());
}

/* On NFS, root is usually nobody, and only the user can write to their own folders. */
static void take_rights(const struct output *output)
{
	if (output->as_user) {
		setfsgid(output->gid);
		setfsuid(output->uid);
	}
}

static void drop_rights(const struct output *output)
{
	if (output->as_user) {
		setfsuid(geteuid());
		setfsgid(getegid());
	}
}

static int open_path(struct output *output)
{
	const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY;

	take_rights(output);
	output->fd = open(output->path, flags | O_EXCL, 0600);
	output->created = output->fd >= 0;
	if (output->fd < 0 && errno == EEXIST)
		output->fd = open(output->path, flags, 0600);

	int rc = output->fd < 0 ? -errno : 0;
	drop_rights(output);
	return rc;
}

static int open_file(struct output *output, struct error *err)
{
	output->as_user = output->uid != geteuid();

	int rc = open_path(output);
	if (output->as_user && rc == -EACCES) {
		output->as_user = false;
		rc = open_path(output);
	}
	if (rc == 0)
		return 0;

	error_set(err, rc, "cannot write to %s", output->path);
	if (rc == -ENOENT)
		return error_hint(err, rc,
				  "create its folder first, or give --output another path");
	if (rc == -EISDIR)
		return error_hint(err, rc, "give --output the name of a file in that folder");
	return error_hint(err, rc, "give --output a file in a folder that you can write to");
}

static int check_kind(struct output *output, struct error *err)
{
	struct stat status;

	if (fstat(output->fd, &status) < 0) {
		error_set(err, -errno, "cannot write to %s", output->path);
		return error_hint(err, -EBADF, "give --output the name of a file");
	}
	output->type = status.st_mode & S_IFMT;
	if (isatty(output->fd)) {
		error_say(err, 0, "a recording is not text, so it cannot go to a terminal");
		return error_hint(err, -EINVAL, "give --output a file name, or add a pipe");
	}
	if (!S_ISREG(output->type) || output->borrowed || output->created)
		return 0;
	if (status.st_uid != output->uid && geteuid() != 0) {
		error_say(err, 0, "%s belongs to another user, who could read your source in it",
			  output->path);
		return error_hint(err, -EPERM, "remove it, or give --output another name");
	}
	if (status.st_uid != output->uid)
		output->as_user = false;
	return 0;
}

/* The point of no return for what the file held. */
static int take_over(struct output *output)
{
	if (!S_ISREG(output->type) || output->borrowed)
		return 0;

	take_rights(output);
	/* File systems without owners refuse both, and are as private as their mount makes them. */
	if (fchown(output->fd, output->uid, output->gid) == 0 || errno == EPERM)
		fchmod(output->fd, 0600);

	int rc = ftruncate(output->fd, 0) < 0 ? -errno : 0;
	drop_rights(output);
	return rc;
}

static void write_record(struct outlet *outlet, const void *bytes, size_t size_bytes)
{
	struct output *output = CONTAINER_OF(outlet, struct output, outlet);
	struct outlet *file = recording_writer_outlet(output->writer);

	if (!output->begun) {
		vec_reserve(&output->early, output->early.count + size_bytes);
		memcpy(output->early.items + output->early.count, bytes, size_bytes);
		output->early.count += size_bytes;
	} else if (output->status == 0) {
		file->write(file, bytes, size_bytes);
	}
}

static void flush_records(struct outlet *outlet)
{
	struct output *output = CONTAINER_OF(outlet, struct output, outlet);
	struct outlet *file = recording_writer_outlet(output->writer);

	if (!output->begun && output->early.count) {
		output->begun = true;
		output->status = take_over(output);
		write_record(outlet, output->early.items, output->early.count);
		vec_free(&output->early);
	}
	if (output->begun && output->status == 0)
		file->flush(file);
}

int output_open(const char *path, struct output **ret_output, struct error *err)
{
	AUTO(output_free) struct output *output = xcalloc(1, sizeof(*output));

	output->outlet = (struct outlet){.write = write_record, .flush = flush_records};
	output->borrowed = !strcmp(path, "-");
	output->path = xstrdup(output->borrowed ? "the standard output" : path);
	output->fd = STDOUT_FILENO;
	output_owner(&output->uid, &output->gid);

	int rc = output->borrowed ? 0 : open_file(output, err);
	if (rc == 0)
		rc = check_kind(output, err);
	if (rc < 0)
		return rc;

	output->writer = recording_writer_new(output->fd);
	if (!output->writer)
		return error_set(err, -ENOMEM, "cannot write to %s", output->path);
	*ret_output = MOVE(output);
	return 0;
}

void output_free(struct output *output)
{
	if (!output)
		return;

	if (output->created && !output->begun) {
		take_rights(output);
		unlink(output->path);
		drop_rights(output);
	}
	recording_writer_free(output->writer);
	if (output->fd >= 0 && !output->borrowed)
		close(output->fd);
	vec_free(&output->early);
	free(output->path);
	free(output);
}

struct outlet *output_outlet(struct output *output)
{
	return &output->outlet;
}

int output_pipe(const struct output *output)
{
	return S_ISFIFO(output->type) || S_ISSOCK(output->type) ? output->fd : -1;
}

int output_status(const struct output *output, struct error *err)
{
	int rc = output->status ? output->status : recording_writer_status(output->writer);

	if (rc == 0)
		return 0;
	error_set(err, rc, "the recording in %s is cut short", output->path);
	if (rc == -EPIPE)
		return error_hint(err, rc, "the report is whole; to keep it all, --output a file");
	return error_hint(err, rc,
			  "the report is whole, and what was written opens; "
			  "free some space, or give --output a file on another disk");
}

static bool needs_quotes(const char *word)
{
	for (; *word; word++)
		if (!isalnum((unsigned char)*word) && !strchr("+,-./:=@_%", *word))
			return true;
	return false;
}

static void print_for_shell(FILE *out, const char *path)
{
	if (path[0] == '-')
		fputs("./", out);
	if (!needs_quotes(path)) {
		fputs(path, out);
		return;
	}
	fputc('\'', out);
	while (*path) {
		int length = strcspn(path, "'");

		text_printf(out, "%.*s%s", length, path, path[length] ? "'\\''" : "");
		path += length + (path[length] != '\0');
	}
	fputc('\'', out);
}

void output_describe(const struct output *output, FILE *out)
{
	if (!S_ISREG(output->type) || output->borrowed)
		return;

	text_printf(out, "Wrote %s (%s). View it with: gpusampd report ", output->path,
		    units_size(recording_writer_size(output->writer)).text);
	print_for_shell(out, output->path);
	fputc('\n', out);
}
