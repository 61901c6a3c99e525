// A workload's log viewer: which log is shown, loading more of it on scrolling, and following its end.
// The portal sends numbered lines as a terminal would show them (workloads/logs/lines/).
import { LogPane } from "./log_pane.js";
import { setUpSearch } from "./log_search.js";

const LINES_AT_ONCE = 300;
const NEW_LINES_AT_ONCE = 1000;
const SCREEN_LINES = 60; // how far back a program can rewrite its output

const panel = document.getElementById("log");
const part = (name) => panel.querySelector(`[data-part=${name}]`);
const output = panel.querySelector("[role=log]");
const attemptChoice = panel.querySelector("[name=attempt]");
const workerChoice = panel.querySelector("[name=worker]");
const download = panel.querySelector("a[download]");
const fileName = download.download;
const pane = new LogPane(output, addressOf);

let view = null; // the log that is shown. A jump to other lines makes a new one, and aborts the requests of the old.
let opening = null; // the AbortController of the view that is on its way
let chosenWorker = null; // Until the reader chooses, the portal does: it knows which worker failed.
let knownError = null;
let hasEnded = "final" in document.getElementById("live").dataset;

function addressOf({ worker, number }) {
  const query = new URLSearchParams({ attempt: view.attempt, ...(workerChoice && { worker }), line: number });
  return `${panel.dataset.pageUrl}?${query}#log`;
}

function report(error) {
  if (error?.name === "AbortError") return;
  part("problem").textContent = error?.message ?? "";
  part("problem").hidden = !error;
}

async function get(url, parameters, signal, headers = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value));
  const response = await fetch(`${url}?${query}`, { signal, headers }).catch(() => {
    signal.throwIfAborted();
    throw new Error("The log cannot be read, since the portal cannot be reached.");
  });
  if (response.redirected) throw new Error("You are signed out. Load the page again to read on.");
  const reply = await response.json().catch(() => null);
  signal.throwIfAborted();
  if (!response.ok || !reply) throw new Error(reply?.detail ?? `The log cannot be read: the portal answered ${response.status}.`);
  return { ...reply, version: response.headers.get("Turnwell-Version") };
}

function getLines(parameters, signal, { watches = false } = {}) {
  return get(panel.dataset.linesUrl, { styles: true, limit: LINES_AT_ONCE, ...parameters }, signal, watches ? { "Turnwell-Watch": "true" } : {});
}

// A view's requests take turns, so that an older reply never overwrites a newer.
function inTurn(shown, work) {
  const done = shown.turn.then(() => work((parameters, options) => getLines({ attempt: shown.attempt, worker: shown.worker, ...parameters }, shown.controller.signal, options)));
  shown.turn = done.catch(() => {});
  return done;
}

const isMerged = () => view.worker === "all";
const hasLastLine = () => (isMerged() ? !view.hasSkipped : pane.last >= view.lineCount);
const isFollowing = () => hasLastLine() && pane.isAtBottom && !pane.hasSelection && !view.isPinned;

function describe() {
  const lines = `${view.lineCount.toLocaleString()} line${view.lineCount === 1 ? "" : "s"}`;
  const state = view.isComplete || !view.attempt ? "" : isFollowing() ? " · following" : " · paused while you read";
  part("summary").textContent = isMerged() ? `The latest of ${lines}${state}. Choose a worker to read further back.` : lines + state;
  output.dataset.empty = !view.isComplete ? "No output yet." : view.attempt ? "It wrote nothing." : "It never started.";
  output.style.setProperty("--digits", Math.max(3, String(view.lineCount).length));
}

function showChoices() {
  if (workerChoice) workerChoice.value = view.worker;
  part("error").hidden = !view.error;
  part("error").textContent = view.error?.text.slice(0, 300) ?? "";
  part("start").hidden = isMerged();
  part("jump").hidden = isMerged();
  const attempt = attemptChoice.value && `-attempt-${view.attempt}`;
  const worker = workerChoice ? `-worker-${view.worker}` : "";
  download.search = new URLSearchParams({ ...(view.attempt && { attempt: view.attempt }), worker: view.worker });
  download.download = fileName.replace(/\.log$/, `${attempt}${worker}.log`);
}

// Opens at `line`, or else with `error` at the error if there is one, or else at the end. Returns whether it could.
async function open({ attempt = attemptChoice.value, worker = chosenWorker, line = null, error = false }) {
  opening?.abort();
  const controller = new AbortController();
  opening = controller;
  let reply, earlier;
  try {
    [reply, earlier] = await Promise.all([
      getLines({ attempt, worker, start: line, error }, controller.signal, { watches: true }),
      line > 1 && getLines({ attempt, worker, end: line - 1, limit: 100 }, controller.signal),
    ]);
  } catch (failure) {
    report(failure);
    return false;
  } finally {
    if (opening === controller) opening = null;
  }
  view?.controller.abort();
  const key = `${reply.attempt}:${reply.worker}`;
  if (reply.error) knownError = { key, ...reply.error, text: reply.lines.findLast((line) => line.number <= reply.error.end).text };
  view = { controller, turn: Promise.resolve(), attempt: reply.attempt, worker: reply.worker, isPinned: Boolean(line), error: knownError?.key === key ? knownError : null };
  remember(reply);
  report(line > Math.max(view.lineCount, 1) ? new Error(`This log has no line ${line.toLocaleString()}. Here is its end.`) : null);
  pane.replace([...(earlier.lines ?? []), ...reply.lines], { isMerged: isMerged(), error: view.error });
  showChoices();
  describe(); // This sets the width of the numbers, on which the lines' heights depend.
  if (line) pane.reveal(line);
  else if (reply.error) pane.reveal(reply.error.start, reply.error.end);
  else pane.scrollToBottom();
  describe();
  loadNearby();
  follow(view);
  return true;
}

function remember(reply) {
  Object.assign(view, { lineCount: reply.line_count, isComplete: reply.is_complete, offset: reply.next_offset, version: reply.version });
}

async function showLine(line, attempt = view.attempt) {
  opening?.abort();
  if (attempt === view.attempt && line.worker === view.worker && pane.has(line)) {
    report(null);
    pane.reveal(line.number);
  } else if (!(await open({ attempt, worker: line.worker, line: line.number }))) {
    return;
  }
  select(line);
}

// Marks the line, and puts its link in the address bar.
function select(line) {
  view.isPinned = true;
  pane.markCurrent(line);
  history.replaceState(history.state, "", addressOf(line));
  describe();
}

function forgetLine() {
  if (new URLSearchParams(location.search).has("line")) history.replaceState(history.state, "", panel.dataset.pageUrl);
}

async function loadNearby() {
  const shown = view;
  if (!shown || shown.isLoading) return;
  if (isMerged()) return shown.hasSkipped && pane.isAtBottom && !pane.hasSelection && !opening && open({ attempt: shown.attempt });
  const wantsEarlier = pane.isNearTop && pane.first > 1;
  if (!wantsEarlier && !(pane.isNearBottom && !hasLastLine())) return;
  shown.isLoading = true;
  const hasMore = await inTurn(shown, async (read) => {
    const { lines } = await read(wantsEarlier ? { end: pane.first - 1 } : { start: pane.last + 1, end: shown.lineCount });
    if (wantsEarlier) pane.prepend(lines);
    else pane.append(lines);
    return lines.length > 0;
  }).catch(report);
  shown.isLoading = false;
  if (hasMore) loadNearby();
}

async function readNewLines(read) {
  const reply = await read({ offset: view.offset, limit: NEW_LINES_AT_ONCE }, { watches: true });
  const follows = isFollowing();
  const hadLastLine = hasLastLine();
  const { lines } = reply;
  const isAdjacent = isMerged() || !lines.length || lines[0].number <= pane.last + 1;
  view.attempt = reply.attempt;
  remember(reply);
  pane.update(lines);
  if (follows && !isAdjacent) pane.replace(lines, { isMerged: false, error: view.error });
  else if (follows || (isAdjacent && !pane.isFull && !view.hasSkipped)) pane.append(lines);
  else if (isMerged()) view.hasSkipped = true;
  else if (hadLastLine && !isAdjacent && pane.last) pane.update((await read({ end: pane.last, limit: SCREEN_LINES })).lines);
  if (!isMerged()) pane.removeAfter(view.lineCount);
  if (follows) pane.scrollToBottom();
  view.isPinned &&= pane.isAtBottom; // From here on, the reader's scrolling decides.
  showChoices();
  describe();
  loadNearby();
}

async function follow(shown) {
  const { signal } = shown.controller;
  while (!shown.isComplete) {
    await turnwell.whenChanged(shown.version, { signal, seconds: shown.hasFailed ? 5 : 1 });
    if (signal.aborted) return;
    await inTurn(shown, readNewLines).then(
      () => {
        if (shown.hasFailed) report(null);
        shown.hasFailed = false;
      },
      (failure) => {
        Object.assign(shown, { hasFailed: true, version: null });
        report(failure);
      },
    );
  }
}

function offerAttempts(count) {
  while (attemptChoice.length <= count) attemptChoice.add(new Option(`Attempt ${attemptChoice.length}`, attemptChoice.length));
  attemptChoice.hidden = count < 2;
}

// The page's status says when an attempt begins and when the workload ends. A reader who follows the log is taken along.
function keepUpWithStatus() {
  const status = document.getElementById("live").dataset;
  offerAttempts(Number(status.attempts));
  if (!view || opening) return;
  const isBehind = !attemptChoice.value && view.attempt > 0 && view.attempt < Number(status.attempts);
  const hasJustEnded = !hasEnded && "final" in status && !attemptChoice.value;
  hasEnded = "final" in status;
  const goesAlong = isFollowing() && (hasJustEnded || (isBehind && view.isComplete));
  part("latest").hidden = !isBehind || goesAlong;
  if (goesAlong) open({ error: true });
}

const search = setUpSearch(panel.querySelector("[role=search]"), part("matches"), {
  choice: () => ({ attempt: view?.attempt, worker: view?.worker }),
  search: (parameters, signal) => get(panel.dataset.searchUrl, parameters, signal),
  show: showLine,
  highlight: (text) => pane.highlight(text),
  report,
});

function openChosenLog() {
  search.clear();
  forgetLine();
  open({ error: true });
}

function openHere(place) {
  forgetLine();
  open({ attempt: view?.attempt, worker: view?.worker, ...place });
}

function setExpanded(isExpanded) {
  panel.classList.toggle("expanded", isExpanded);
  part("expand").ariaPressed = String(isExpanded);
}

attemptChoice.addEventListener("change", openChosenLog);
workerChoice?.addEventListener("change", () => {
  chosenWorker = workerChoice.value;
  openChosenLog();
});
part("latest").addEventListener("click", openChosenLog);
part("start").addEventListener("click", () => openHere({ line: 1 }));
part("end").addEventListener("click", () => openHere({}));
part("error").addEventListener("click", () => openHere({ error: true }));
part("expand").addEventListener("click", () => setExpanded(!panel.classList.contains("expanded")));
panel.addEventListener("keydown", ({ key, target }) => key === "Escape" && !target.value && setExpanded(false));
part("jump").addEventListener("submit", (event) => {
  event.preventDefault();
  if (view) showLine({ worker: view.worker, number: Math.max(1, Number(event.target.elements.line.value.replace(/\D/g, ""))) });
});
output.addEventListener("scroll", () => {
  loadNearby();
  if (view) describe();
});
output.addEventListener("keydown", (event) => {
  if (event.shiftKey || !["Home", "End"].includes(event.key) || !view || isMerged()) return;
  event.preventDefault();
  openHere(event.key === "Home" ? { line: 1 } : {});
});
output.addEventListener("click", (event) => {
  const row = event.target.closest("a")?.parentElement;
  if (!row || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const line = { worker: row.dataset.worker, number: Number(row.dataset.number) };
  if (isMerged()) showLine(line);
  else select(line);
});

async function openLinkedLine(query) {
  const line = Number(query.get("line"));
  const attempt = query.get("attempt");
  if (!Number.isSafeInteger(line) || line < 1) throw new Error("The link's line is not a number from 1 up.");
  if (!(await open({ attempt, worker: query.get("worker"), line }))) throw new Error(`The link cannot be followed. ${part("problem").textContent}`);
  if (view.attempt < attemptChoice.length - 1) attemptChoice.value = view.attempt;
  if (workerChoice) chosenWorker = view.worker;
  showChoices();
  pane.markCurrent({ worker: view.worker, number: line });
  panel.scrollIntoView({ block: "nearest" });
}

keepUpWithStatus();
setInterval(keepUpWithStatus, 500);
const query = new URLSearchParams(location.search);
if (query.has("line")) openLinkedLine(query).catch((failure) => open({ error: true }).then(() => report(failure)));
else open({ error: true });
