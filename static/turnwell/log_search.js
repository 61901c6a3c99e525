// Searches a log, lists the matches, and steps through them. It holds a run of consecutive matches, and fetches more at either end.

const MATCHES_AT_ONCE = 500;

function itemFor(match, text, showsWorker) {
  const at = match.text.toLowerCase().indexOf(text.toLowerCase());
  const button = Object.assign(document.createElement("button"), { type: "button", tabIndex: -1 });
  const add = (tag, className, textContent) => button.append(Object.assign(document.createElement(tag), { className, textContent }));
  add("span", "number", `${showsWorker ? `[${match.worker}] ` : ""}${match.number}`);
  if (at < 0) {
    add("span", "after", match.text); // the line that stands for output that was left out
  } else {
    const end = at + text.length;
    add("span", "before", match.text.slice(Math.max(0, at - 200), at));
    add("mark", "", match.text.slice(at, end));
    add("span", "after", match.text.slice(end, end + 200));
  }
  const item = document.createElement("li");
  item.append(button);
  return item;
}

// `log` has `choice()` for the attempt and the worker, `search(parameters, signal)`, `show(match, attempt)`, `highlight(text)` and `report(error)`.
export function setUpSearch(form, list, log) {
  const input = form.elements.search;
  const status = form.querySelector("output");
  let run = null;

  function clear() {
    run?.controller.abort();
    run = null;
    status.value = "";
    list.replaceChildren();
    list.hidden = true;
    log.highlight("");
  }

  // The next matches beyond `edge`, or else from the log's start or end.
  async function fetchMatches(backward, edge) {
    const { text, choice, controller } = run;
    let cursor = edge && `${edge.worker}:${edge.number}`;
    status.value = "Searching…";
    for (;;) {
      const reply = await log.search({ ...choice, text, backward, cursor, limit: MATCHES_AT_ONCE }, controller.signal);
      if (reply.matches.length || !reply.next) return { matches: backward ? reply.matches.reverse() : reply.matches, isLast: !reply.next };
      cursor = reply.next;
      status.value = `Searching at line ${Number(cursor.split(":")[1]).toLocaleString()}…`;
    }
  }

  function listMatches(matches) {
    run.matches = matches;
    list.replaceChildren(...matches.map((match) => itemFor(match, run.text, run.choice.worker === "all")));
    list.hidden = !matches.length;
  }

  // Each of these two returns the index of the match to show.
  async function startFromAnEnd(backward) {
    const { matches, isLast } = await fetchMatches(backward);
    Object.assign(run, { hasFirst: !backward || isLast, hasLast: backward || isLast });
    listMatches(matches);
    return backward ? matches.length - 1 : 0;
  }

  async function goBeyondTheRun(backward) {
    const known = run.matches;
    // Going forward always asks, since a log that still grows may have new matches.
    const { matches, isLast } = backward && run.hasFirst ? { matches: [], isLast: true } : await fetchMatches(backward, known.at(backward ? 0 : -1));
    run[backward ? "hasFirst" : "hasLast"] = isLast;
    if (matches.length) {
      listMatches(backward ? [...matches, ...known] : [...known, ...matches]);
      return backward ? matches.length - 1 : known.length;
    }
    if (run.hasFirst && run.hasLast) return backward ? known.length - 1 : 0;
    return startFromAnEnd(backward);
  }

  function show(index) {
    const { matches, hasFirst, hasLast } = run;
    run.index = index;
    if (!matches.length) {
      status.value = "No line has that.";
      return;
    }
    const count = (number) => number.toLocaleString();
    status.value = hasFirst ? `${count(index + 1)} of ${count(matches.length)}${hasLast ? "" : "+"}` : `${count(matches.length - index)} from the end`;
    const item = list.children[index];
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    item.ariaCurrent = "true";
    list.scrollTop = Math.max(Math.min(list.scrollTop, item.offsetTop), item.offsetTop + item.offsetHeight - list.clientHeight);
    log.show(matches[index], run.choice.attempt);
  }

  async function step(backward) {
    const text = input.value.trim();
    if (text !== run?.text) {
      clear();
      if (!text) return;
      run = { text, choice: log.choice(), matches: [], controller: new AbortController() };
      log.highlight(text);
    }
    const stepping = run;
    if (stepping.isBusy) return;
    stepping.isBusy = true;
    try {
      const index = run.index + (backward ? -1 : 1);
      if (run.matches[index]) show(index);
      else show(await (run.matches.length ? goBeyondTheRun(backward) : startFromAnEnd(backward)));
    } catch (error) {
      if (stepping === run) status.value = "";
      log.report(error);
    } finally {
      stepping.isBusy = false;
    }
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    step(false);
  });
  form.elements.previous.addEventListener("click", () => step(true));
  input.addEventListener("input", () => input.value || clear());
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.shiftKey) return;
    event.preventDefault();
    step(true);
  });
  list.addEventListener("click", ({ target }) => {
    const item = target.closest("li");
    if (item) show([...list.children].indexOf(item));
  });
  return { clear };
}
