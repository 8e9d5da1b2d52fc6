// SPDX-License-Identifier: Apache-2.0
/* The live screen's terminal and keys, and when its report is made anew. */
#include "cli/live/live.h"

#define NCURSES_NOMACROS
#include <curses.h>
#include <langinfo.h>
#include <locale.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "cli/live/terminfo.h"
#include "cli/live/view.h"
#include "daemon/base/clock.h"

#define ESCAPE 27
#define DELETE 127
#define CONTROL_L 12
#define ESCAPE_WAIT_MS 25
/* A paste cannot keep the caller from its own work. */
#define KEYS_AT_ONCE 256
/* However large the job, making reports takes no more than one part in this of the time. */
#define REST_FACTOR 10

/* ncurses takes those that have no handler, and never gives them back. */
static const int signals[] = {SIGINT, SIGTERM, SIGTSTP, SIGWINCH};

struct live {
	struct view view;
	const struct origin_rules *rules;
	struct tally *snapshot;
	struct tally *waiting; /* the newest that came during a pause */
	int64_t rest_until_ns;
	bool has_news, must_draw, has_quit;

	SCREEN *screen;
	char *old_locale;
	struct sigaction old_actions[ARRAY_SIZE(signals)];
};

static void release_terminal(struct live *live)
{
	if (live->screen) {
		endwin();
		delscreen(live->screen);
	}
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaction(signals[i], &live->old_actions[i], NULL);
	setlocale(LC_CTYPE, live->old_locale);
	free(live->old_locale);
}

/* Ctrl-S would hold up the caller's loop, and with it the recording. */
static void ignore_flow_control(void)
{
	struct termios settings;

	if (tcgetattr(STDIN_FILENO, &settings) == 0) {
		settings.c_iflag &= ~IXON;
		tcsetattr(STDIN_FILENO, TCSANOW, &settings);
		def_prog_mode();
	}
}

static bool take_terminal(struct live *live)
{
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaction(signals[i], NULL, &live->old_actions[i]);
	live->old_locale = xstrdup(setlocale(LC_CTYPE, NULL));
	setlocale(LC_CTYPE, "");
	live->view.has_utf8 = !strcmp(nl_langinfo(CODESET), "UTF-8");

	/* An exported LINES or COLUMNS would pin the size. */
	use_env(false);
	use_tioctl(true);
	live->screen = newterm(NULL, stdout, stdin);
	if (!live->screen)
		return false;

	cbreak();
	noecho();
	keypad(stdscr, true);
	nodelay(stdscr, true);
	set_escdelay(ESCAPE_WAIT_MS);
	curs_set(0);
	ignore_flow_control();
	screen_start_colour(&live->view);
	return true;
}

struct live *live_open(const struct origin_rules *rules)
{
	if (!isatty(STDOUT_FILENO) || tcgetpgrp(STDIN_FILENO) != getpgrp() || !terminfo_is_enough())
		return NULL;

	AUTO_FREE struct live *live = xcalloc(1, sizeof(*live));
	live->rules = rules;
	live->must_draw = true;
	if (take_terminal(live))
		return MOVE(live);
	release_terminal(live);
	return NULL;
}

static void drop_figures(struct live *live)
{
	report_free(MOVE(live->view.report));
	tally_free(MOVE(live->snapshot));
	tally_free(MOVE(live->waiting));
	live->view.rows.count = 0;
	live->view.process = 0;
	live->view.process_count = 0;
	live->view.is_paused = false;
	live->rest_until_ns = 0;
	live->must_draw = true;
}

void live_close(struct live *live)
{
	if (!live)
		return;

	/* For a terminal with no second screen, where the report would print over this one. */
	erase();
	refresh();
	release_terminal(live);
	drop_figures(live);
	vec_free(&live->view.rows);
	free(live->view.choice.file);
	free(live->view.choice.function);
	free(live);
}

void live_set_status(struct live *live, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	AUTO_FREE char *status = xvasprintf(format, args);
	va_end(args);

	live->must_draw |= strncmp(status, live->view.status, sizeof(live->view.status) - 1) != 0;
	snprintf(live->view.status, sizeof(live->view.status), "%s", status);
}

void live_update(struct live *live, const struct catalog *catalog, const struct tally *tally)
{
	if (catalog != live->view.catalog)
		drop_figures(live);
	live->view.catalog = catalog;
	if (!tally || !tally->sum.n_processes)
		return;

	struct tally **slot = live->view.is_paused ? &live->waiting : &live->snapshot;
	tally_free(*slot);
	*slot = snapshot_take(catalog, tally, 0);
	live->has_news |= !live->view.is_paused;
}

/* The first process after @process that has figures, or 0 if there is none. */
static uint32_t next_process(const struct live *live, uint32_t process)
{
	uint32_t next = 0;

	if (live->snapshot)
		rows_foreach(row, &live->snapshot->sum, processes)
			if (row->process > process && (!next || row->process < next))
				next = row->process;
	return next;
}

static void make_report(struct live *live)
{
	struct view *view = &live->view;
	int64_t start_ns = monotonic_ns();
	struct report_options options = {.rules = live->rules,
					 .with_course = true,
					 .with_stacks = view->pane == PANE_DETAIL};

	live->has_news = false;
	if (!live->snapshot)
		return;

	/* A chosen process can be gone from a tally that covers only the recent past. */
	if (view->process && next_process(live, view->process - 1) != view->process)
		view->process = 0;

	AUTO(tally_free)
	struct tally *part =
		view->process ? snapshot_take(view->catalog, live->snapshot, view->process) : NULL;
	report_free(view->report);
	view->report = report_new(view->catalog, part ?: live->snapshot, &options);
	if (!view->process)
		view->process_count = view->report->n_processes;
	ranking_apply(view);
	live->must_draw = true;
	live->rest_until_ns = start_ns + REST_FACTOR * (monotonic_ns() - start_ns);
}

static void set_filter_length(struct view *view, size_t length)
{
	view->filter[length] = '\0';
	view->has_choice = false;
	ranking_apply(view);
}

static void type_into_filter(struct view *view, int key)
{
	size_t length = strlen(view->filter);

	if (key == KEY_BACKSPACE || key == DELETE || key == '\b') {
		while (length && (view->filter[--length] & 0xc0) == 0x80)
			continue;
		set_filter_length(view, length);
	} else if (key >= ' ' && key <= 0xff && length + 1 < sizeof(view->filter)) {
		view->filter[length] = key;
		set_filter_length(view, length + 1);
	} else if (key == ESCAPE) {
		set_filter_length(view, 0);
	}
	view->is_typing = key != ESCAPE && key != '\n' && key != KEY_ENTER;
}

/* How many rows @key moves by, or 0. */
static int64_t motion_of(int key)
{
	switch (key) {
	case KEY_UP:
	case 'k':
		return -1;
	case KEY_DOWN:
	case 'j':
		return 1;
	case KEY_PPAGE:
		return -LINES / 2;
	case KEY_NPAGE:
		return LINES / 2;
	case KEY_HOME:
		return -INT32_MAX;
	case KEY_END:
		return INT32_MAX;
	default:
		return 0;
	}
}

static void open_pane(struct view *view, enum pane pane)
{
	view->pane = pane;
	view->text_offset = 0;
}

static void press_in_list(struct live *live, int key)
{
	static const char sort_keys[COLUMNS_RANKED] = {'b', 'g', 'i', 'c'};
	struct view *view = &live->view;

	for (enum column column = 0; column < COLUMNS_RANKED; column++) {
		if (key == sort_keys[column]) {
			view->order = column;
			view->has_choice = false;
			ranking_apply(view);
		}
	}
	if (motion_of(key)) {
		ranking_move(view, motion_of(key));
	} else if ((key == '\n' || key == KEY_ENTER || key == KEY_RIGHT) && view->rows.count) {
		ranking_move(view, 0);
		open_pane(view, PANE_DETAIL);
		make_report(live);
	} else if (key == '/') {
		view->is_typing = true;
	} else if (key == ESCAPE) {
		set_filter_length(view, 0);
	} else if (key == 'p' && view->process_count > 1) {
		view->process = next_process(live, view->process);
		make_report(live);
	}
}

static void toggle_pause(struct live *live)
{
	if (live->has_news)
		make_report(live);
	live->view.is_paused = !live->view.is_paused;
	if (live->waiting) {
		tally_free(live->snapshot);
		live->snapshot = MOVE(live->waiting);
		make_report(live);
	}
}

static void press(struct live *live, int key)
{
	struct view *view = &live->view;

	if (key == CONTROL_L || key == KEY_RESIZE)
		clearok(curscr, true);
	else if (view->is_typing)
		type_into_filter(view, key);
	else if (key == 'q')
		live->has_quit = true;
	else if (key == ' ')
		toggle_pause(live);
	else if (key == '?' || key == 'h')
		open_pane(view, view->pane == PANE_HELP ? PANE_LINES : PANE_HELP);
	else if (view->pane == PANE_LINES)
		press_in_list(live, key);
	else if (key == ESCAPE || key == '\n' || key == KEY_LEFT || key == KEY_BACKSPACE)
		open_pane(view, PANE_LINES);
	else
		view->text_offset = MAX(0, (int64_t)view->text_offset + motion_of(key));
}

/* ncurses follows SIGWINCH only if it also obeys LINES and COLUMNS, so we ask for ourselves. */
static void follow_size(struct live *live)
{
	struct winsize size;

	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 &&
	    is_term_resized(size.ws_row, size.ws_col)) {
		resizeterm(size.ws_row, size.ws_col);
		live->must_draw = true;
	}
}

bool live_poll(struct live *live)
{
	/* After Ctrl-Z and bg, a read would stop the recording again. */
	if (tcgetpgrp(STDIN_FILENO) != getpgrp())
		return !live->has_quit;

	follow_size(live);
	for (int count = 0, key; count < KEYS_AT_ONCE && (key = getch()) != ERR; count++) {
		press(live, key);
		live->must_draw = true;
	}
	if (live->has_news && monotonic_ns() >= live->rest_until_ns)
		make_report(live);
	if (live->must_draw)
		screen_draw(&live->view);
	live->must_draw = false;
	return !live->has_quit;
}
