/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds the calling thread's Python line for the truth log. It shares nothing with the profiler:
 * the layouts come from the interpreter's own headers, and CPython itself decodes the line table.
 * A tracing hook would need no headers, but would change how the interpreter runs the job.
 */
#define Py_BUILD_CORE 1
#include <Python.h>
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_interpframe.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#else
#include <frameobject.h>
#endif

#include "lines.h"

#if PY_VERSION_HEX >= 0x030b0000
#define FRAME _PyInterpreterFrame
#define PREVIOUS(frame) ((frame)->previous)
#define OFFSET(frame) (_PyInterpreterFrame_LASTI(frame) * (int)sizeof(_Py_CODEUNIT))
#define IS_REAL(frame) (!_PyFrame_IsIncomplete(frame))
#else
#define FRAME PyFrameObject
#define PREVIOUS(frame) ((frame)->f_back)
#define OFFSET(frame) ((frame)->f_lasti * (PY_VERSION_HEX >= 0x030a0000 ? 2 : 1))
#define IS_REAL(frame) true
#endif

#if PY_VERSION_HEX >= 0x030d0000
#define INNERMOST(thread) ((thread)->current_frame)
#define CODE(frame) _PyFrame_GetCode(frame)
#elif PY_VERSION_HEX >= 0x030b0000
#define INNERMOST(thread) ((thread)->cframe->current_frame)
#define CODE(frame) ((frame)->f_code)
#else
#define INNERMOST(thread) ((thread)->frame)
#define CODE(frame) ((frame)->f_code)
#endif

enum {
	TEXT_BYTES = 1024,
};

static char stdlib[TEXT_BYTES];

/* The variable is inherited, so a different interpreter may find this library. */
__attribute__((constructor)) static void check_interpreter(void)
{
	const char *directory = getenv(LINES_STDLIB_VARIABLE);

	if (directory && strncmp(Py_GetVersion(), PY_VERSION " ", strlen(PY_VERSION " ")) == 0)
		(void)snprintf(stdlib, sizeof(stdlib), "%s/", directory);
}

/* PyUnicode_AsUTF8() may allocate, which needs the GIL. */
static const char *utf8(PyObject *text, char scratch[static TEXT_BYTES])
{
	if (PyUnicode_IS_ASCII(text))
		return PyUnicode_DATA(text);

	static const unsigned char leads[] = {0, 0xc0, 0xe0, 0xf0};
	size_t used = 0;
	for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text) && used + 5 < TEXT_BYTES; i++) {
		Py_UCS4 code = PyUnicode_READ_CHAR(text, i);
		int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

		scratch[used++] = (char)(leads[more] | code >> (6 * more));
		while (more--)
			scratch[used++] = (char)(0x80 | (code >> (6 * more) & 0x3f));
	}
	scratch[used] = '\0';
	return scratch;
}

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_generated(FRAME *frame, const char *file)
{
	if (strcmp(file, "<string>") != 0)
		return starts_with(file, "<frozen ") || starts_with(file, "<eval_with_key>") ||
		       strstr(file, "/torchinductor_");

	/* Libraries exec() strings too. The user's own is the one that "python -c" started. */
	PyObject *outermost = NULL;
	for (; frame; frame = PREVIOUS(frame))
		if (IS_REAL(frame))
			outermost = CODE(frame)->co_filename;
	return !outermost || !PyUnicode_IS_ASCII(outermost) ||
	       strcmp(PyUnicode_DATA(outermost), file) != 0;
}

static struct python_line line_of(FRAME *frame, char scratch[static 2][TEXT_BYTES])
{
	PyCodeObject *code = CODE(frame);

	return (struct python_line){utf8(code->co_filename, scratch[0]),
				    utf8(code->co_name, scratch[1]),
				    PyCode_Addr2Line(code, OFFSET(frame))};
}

void simgpu_python_lines(struct python_lines *lines)
{
	static __thread char user_text[2][TEXT_BYTES];
	static __thread char library_text[2][TEXT_BYTES];
	char scratch[TEXT_BYTES];

	PyThreadState *thread =
		*stdlib && Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
	FRAME *innermost = thread ? INNERMOST(thread) : NULL;

	for (FRAME *frame = innermost; frame && !lines->user.file; frame = PREVIOUS(frame)) {
		if (!IS_REAL(frame))
			continue;
		if (frame == innermost)
			lines->in_backward = strcmp(utf8(CODE(frame)->co_name, scratch),
						    "_engine_run_backward") == 0;

		const char *file = utf8(CODE(frame)->co_filename, scratch);
		const char *package = strstr(file, "/site-packages/");
		if (!package)
			package = strstr(file, "/dist-packages/");

		if (package ? starts_with(strchr(package + 1, '/'), "/torch/")
			    : starts_with(file, stdlib) || is_generated(frame, file))
			continue;
		if (!lines->library.file)
			lines->library = line_of(frame, library_text);
		if (!package)
			lines->user = line_of(frame, user_text);
	}
}
