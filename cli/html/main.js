// SPDX-License-Identifier: Apache-2.0
// Sets the theme and draws the page. It uses no storage and no links, which an iframe may forbid.

function useTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  repaints.forEach((repaint) => repaint());
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => useTheme(prefersDark.matches);
byId("theme").onclick = () => useTheme(document.documentElement.dataset.theme !== "dark");
useTheme(prefersDark.matches);

sumCallers();
showSummary();
showFindings();
showNotes();
showSource();
showTimelines();
showCourse();
showFlame();
showTables();
