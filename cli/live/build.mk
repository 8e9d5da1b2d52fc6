# SPDX-License-Identifier: Apache-2.0
# The live screen is drawn with ncurses.

PACKAGES += ncursesw
