/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/python/versions.h"

#include "daemon/base/macros.h"
#include "daemon/python/remote.h"
#include "daemon/python/table.h"

#define STATE_LIMIT_BYTES (1 << 20)

static const struct version *find_version(unsigned int minor, bool free_threaded)
{
	for (size_t n = 0; n < ARRAY_SIZE(versions); n++)
		if (versions[n].layout.minor == minor &&
		    versions[n].layout.free_threaded == free_threaded)
			return &versions[n];
	return NULL;
}

bool python_layout_get(unsigned int minor, bool free_threaded, struct python_layout *ret_layout)
{
	const struct version *version = find_version(minor, free_threaded);

	if (version)
		*ret_layout = version->layout;
	return version;
}

static uint32_t described(const struct python_description *description, uint16_t at, uint32_t limit,
			  bool *fits)
{
	uint64_t offset = description->words[(at - offsetof(struct python_description, words)) / 8];

	*fits &= offset < limit;
	return offset;
}

bool python_layout_correct(struct python_layout *layout,
			   const struct python_description *description)
{
	const struct version *version = find_version(layout->minor, layout->free_threaded);
	struct python_layout new = *layout;
	bool fits = true;

	if (!version || !version->described_at.runtime_interpreters)
		return false;

#define DESCRIBED(field, limit) described(description, version->described_at.field, limit, &fits)
#define TAKE(field, limit) (new.field = DESCRIBED(field, limit))
	TAKE(runtime_interpreters, STATE_LIMIT_BYTES);
	TAKE(interpreter_gil, STATE_LIMIT_BYTES);
	TAKE(interpreter_next, STATE_LIMIT_BYTES);
	TAKE(interpreter_threads, STATE_LIMIT_BYTES);
	TAKE(interpreter_modules, STATE_LIMIT_BYTES);
	new.interpreter_collecting = DESCRIBED(interpreter_gc, STATE_LIMIT_BYTES) +
				     DESCRIBED(gc_collecting, STATE_LIMIT_BYTES);
	TAKE(thread_next, STATE_LIMIT_BYTES);
	TAKE(thread_interpreter, STATE_LIMIT_BYTES);
	TAKE(thread_id, STATE_LIMIT_BYTES);
	TAKE(thread_frame, STATE_LIMIT_BYTES);
	TAKE(frame_previous, new.frame_bytes);
	TAKE(frame_code, new.frame_bytes);
	TAKE(frame_instruction, new.frame_bytes);
	TAKE(frame_owner, new.frame_bytes);
	new.code_bytes = TAKE(code_instructions, PYTHON_VIEW_BYTES);
	TAKE(code_file, new.code_bytes);
	TAKE(code_name, new.code_bytes);
	TAKE(code_lines, new.code_bytes);
	TAKE(code_first_line, new.code_bytes);
#undef TAKE
#undef DESCRIBED

	if (fits)
		*layout = new;
	return fits;
}
