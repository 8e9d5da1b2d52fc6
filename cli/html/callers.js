// SPDX-License-Identifier: Apache-2.0
// What the user's lines cost together with the lines that they call. The report has only their own
// figures, but a finding can be about a line, such as `validate(model)`, that only calls others.

// The index of a measure's value in a row of `details.stacks`.
const columnOf = (measure) => 3 + Object.keys(details.totals).indexOf(measure.key);
// By a line's key: {total, callees}, where total is like a row and callees maps keys to such rows.
const calls = new Map();

// Recursion puts a line on a stack twice, and must not count it twice.
function addToAll(sums, row) {
  for (const figures of new Set(sums)) {
    for (const measure of MEASURES) {
      figures[`${measure.key}_ns`] = nsOf(figures, measure) + row[columnOf(measure)];
    }
  }
}

function enterLine(place, caller) {
  const key = keyOf(place);
  if (!calls.has(key)) calls.set(key, { total: { ...place }, callees: new Map() });
  if (!linesByKey.has(key)) linesByKey.set(key, { ...place, is_user_code: true });
  const call = calls.get(key);
  const sums = [...caller.sums, call.total];
  if (caller.call && caller.call !== call) {
    if (!caller.call.callees.has(key)) caller.call.callees.set(key, { ...place });
    sums.push(caller.call.callees.get(key));
  }
  return { call, sums };
}

function sumCallers() {
  const path = [];
  for (const row of details.stacks) {
    const [depth, place, isUser] = row;
    const caller = depth ? path[depth - 1] : { sums: [] };
    path[depth] = isUser ? enterLine(places[place], caller) : caller;
    addToAll(path[depth].sums, row);
  }
  for (const [file, line, text] of details.sources || []) {
    const row = linesByKey.get(keyOf({ file: texts[file], line }));
    if (row && !row.source) row.source = text.trim();
  }
}
