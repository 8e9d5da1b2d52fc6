// SPDX-License-Identifier: Apache-2.0
#include "cli/live/terminfo.h"

#include <curses.h>
#include <term.h>
#include <unistd.h>

bool terminfo_is_enough(void)
{
	/* Given nowhere to put this, setupterm() exits on a failure. */
	int reason = 0;

	if (setupterm(NULL, STDOUT_FILENO, &reason) != OK)
		return false;

	bool is_enough = cursor_address && clear_screen;
	del_curterm(cur_term);
	return is_enough;
}
