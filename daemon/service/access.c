// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/access.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "daemon/base/alloc.h"
#include "daemon/target/procfs.h"

#define TOKEN_RANDOM_BYTES 32
#define SHORTEST_TOKEN 16

bool access_allows(uid_t viewer, uid_t owner)
{
	return viewer == owner || viewer == 0 || viewer == geteuid();
}

/* Whether the real, effective, saved and file-system ids of a status line are all @id. */
static bool has_only_id(const char *status, const char *key, unsigned long id)
{
	const char *at = procfs_field(status, key);

	for (int i = 0; i < 4; i++) {
		char *end;

		if (strtoul(at, &end, 10) != id || end == at)
			return false;
		at = end;
	}
	return true;
}

/* Capabilities in a user namespace of its own give a rootless container nothing on the host. */
static bool holds_capabilities(const struct target *target, const char *status)
{
	AUTO_CLOSE int fd = target_open_proc(target, O_RDONLY, "ns/user");

	return strtoull(procfs_field(status, "CapPrm"), NULL, 16) &&
	       (fd < 0 || procfs_same_file(fd, "/proc/self/ns/user"));
}

bool access_is_plain(const struct target *target)
{
	AUTO_FREE char *status = target_read_proc(target, "status", NULL);
	AUTO_CLOSE int fd = target_open_proc(target, O_PATH, "environ");
	uid_t uid = target_uid(target);
	struct stat file;

	/* The /proc files of a process that is not dumpable belong to root. */
	return status && fd >= 0 && fstat(fd, &file) == 0 && file.st_uid == uid &&
	       has_only_id(status, "Uid", uid) &&
	       has_only_id(status, "Gid", procfs_number(status, "Gid")) &&
	       (uid == 0 || !holds_capabilities(target, status));
}

int access_check_attach(const struct ucred *peer, const struct target *target, struct error *err)
{
	AUTO_FREE char *status = target_read_proc(target, "status", NULL);
	pid_t pid = target_pid(target);

	if (!status || target_uid(target) != peer->uid)
		error_say(err, 0, "process %d is not yours", pid);
	else if (!access_is_plain(target))
		error_say(err, 0, "process %d is set-uid, not dumpable or otherwise privileged",
			  pid);
	else if (!has_only_id(status, "Gid", peer->gid))
		error_say(err, 0, "process %d runs with another group than yours", pid);
	else
		return 0;
	return error_hint(err, -EPERM, "the service attaches only to your own jobs; use sudo");
}

/* Through a second name, so that a crash or a full disk leaves no half token. */
static int make_token(const char *path)
{
	uint8_t random[TOKEN_RANDOM_BYTES];
	char text[2 * TOKEN_RANDOM_BYTES + 1];

	if (getrandom(random, sizeof(random), 0) != sizeof(random))
		return -errno;
	for (size_t i = 0; i < sizeof(random); i++)
		snprintf(text + 2 * i, 3, "%02x", random[i]);

	AUTO_FREE char *draft = xasprintf("%s.new", path);
	unlink(draft);
	AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || dprintf(fd, "%s\n", text) < 0 || fsync(fd) < 0 || rename(draft, path) < 0)
		return -errno;
	return 0;
}

int access_load_token(const char *state_dir, char **ret_token, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/token", state_dir);
	int rc = access(path, F_OK) == 0 ? 0 : make_token(path);

	if (rc < 0)
		return error_hint(err, error_set(err, rc, "cannot write %s", path),
				  "give --state-dir a folder that this user can write to");

	AUTO_FREE char *token = procfs_read(AT_FDCWD, path, NULL);
	if (!token)
		return error_hint(err, error_set(err, -errno, "cannot read %s", path),
				  "remove it, and a new one is made");
	token[strcspn(token, " \t\r\n")] = '\0';
	if (strlen(token) < SHORTEST_TOKEN) {
		error_say(err, 0, "the token in %s has fewer than %d characters", path,
			  SHORTEST_TOKEN);
		return error_hint(err, -EINVAL, "remove the file, and a new one is made");
	}
	*ret_token = MOVE(token);
	return 0;
}

/* Takes a time that does not depend on where they differ. */
static bool is_token(const char *given, const char *token)
{
	size_t length = strlen(token);
	volatile unsigned char difference = 0;

	if (strlen(given) != length)
		return false;
	for (size_t i = 0; i < length; i++)
		difference |= given[i] ^ token[i];
	return !difference;
}

/* Up to the first character that is not a digit of base 64. */
static char *decode_base64(const char *text)
{
	static const char digits[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	size_t count = strspn(text, digits), used = 0;
	char *bytes = xcalloc(count + 1, 1);
	uint32_t held = 0, held_bits = 0;

	for (size_t i = 0; i < count; i++) {
		held = held << 6 | (uint32_t)(strchr(digits, text[i]) - digits);
		held_bits += 6;
		if (held_bits >= 8) {
			held_bits -= 8;
			bytes[used++] = (char)(held >> held_bits);
		}
	}
	return bytes;
}

bool access_has_token(const char *authorization, const char *token)
{
	static const char bearer[] = "Bearer ", basic[] = "Basic ";

	if (!authorization)
		return false;
	if (!strncasecmp(authorization, bearer, strlen(bearer)))
		return is_token(authorization + strlen(bearer), token);
	if (strncasecmp(authorization, basic, strlen(basic)) != 0)
		return false;

	AUTO_FREE char *pair = decode_base64(authorization + strlen(basic));
	const char *colon = strchr(pair, ':');
	return colon && is_token(colon + 1, token);
}
