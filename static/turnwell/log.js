// Follows a workload's log by asking for what comes after the bytes that it already has.
"use strict";

(() => {
  const SHOWN = 512 * 1024; // the rest is in the download
  // A terminal's control sequences. A search ignores the same ones, in workloads/logs/search.py.
  const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])/g;
  const panel = document.getElementById("log");
  const output = panel.querySelector("pre");
  const attemptChoice = panel.querySelector("[name=attempt]");
  const workerChoice = panel.querySelector("[name=worker]");
  const search = panel.querySelector("[name=search]");
  const download = panel.querySelector("a[download]");
  const fileName = download.download;
  let view = null;

  function query() {
    const values = new URLSearchParams();
    if (attemptChoice.value) values.set("attempt", attemptChoice.value);
    if (workerChoice?.value) values.set("worker", workerChoice.value);
    if (search.value.trim()) values.set("search", search.value);
    return values;
  }

  function restart() {
    view = { offset: search.value.trim() ? "0" : String(-SHOWN), isCut: false, attempt: null, text: "", complete: false, decoder: new TextDecoder() };
    output.textContent = "";
    const whole = query();
    whole.delete("search"); // the download is the whole log, whatever the page shows of it
    download.search = whole;
    const attempt = attemptChoice.value && `-attempt-${attemptChoice.value}`;
    const worker = workerChoice?.value ? `-worker-${workerChoice.value}` : "";
    download.download = fileName.replace(/\.log$/, `${attempt}${worker}.log`);
  }

  // As a terminal would show it: without colour codes, and with a progress bar's last state only.
  function asShown(text) {
    const lines = text.replace(ESCAPES, "").split("\n");
    return lines.map((line) => line.split("\r").findLast((part) => part) ?? "").join("\n");
  }

  // A merged log has an offset for each worker.
  const total = (offsets) => offsets.split(",").reduce((sum, each) => sum + Number(each), 0);

  async function fetchNew() {
    const asked = view;
    const values = query();
    values.set("offset", asked.offset);
    const response = await fetch(`${panel.dataset.url}?${values}`, { redirect: "error" });
    if (!response.ok || asked !== view) return;
    const attempt = response.headers.get("Turnwell-Attempt");
    const next = response.headers.get("Turnwell-Next-Offset");
    const isFirst = view.attempt === null;
    if (!isFirst && (attempt !== view.attempt || (total(next) - total(view.offset) > SHOWN && !values.has("search")))) {
      response.body.cancel();
      restart();
      return fetchNew();
    }
    let text = view.text;
    for (const reader = response.body.getReader(); ; ) {
      const { done, value } = await reader.read();
      if (asked !== view) return reader.cancel();
      if (done) break;
      text += view.decoder.decode(value, { stream: true });
      view.isCut ||= text.length > SHOWN;
      text = text.slice(-SHOWN);
    }
    view.isCut ||= isFirst && total(next) > SHOWN && !values.has("search");
    view.attempt = attempt;
    view.offset = next;
    view.complete = response.headers.get("Turnwell-Log-Complete") === "true";
    output.dataset.empty = values.has("search") ? "No line has that." : view.complete ? "It wrote nothing." : "No output yet.";
    if (text === view.text) return;
    view.text = text;
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
    output.textContent = (view.isCut ? "[Earlier output is in the download.]\n" : "") + asShown(text);
    if (atEnd) output.scrollTop = output.scrollHeight;
  }

  async function tick() {
    const live = document.getElementById("live").dataset;
    const attempts = Number(live.attempts);
    while (attemptChoice.length <= attempts) attemptChoice.add(new Option(`Attempt ${attemptChoice.length}`, attemptChoice.length));
    attemptChoice.hidden = attempts < 2;
    const settled = view.complete && (attemptChoice.value || Number(view.attempt) === attempts);
    if (!settled && !document.hidden) await fetchNew().catch(() => {}); // the page's own updates say when the portal is away
    setTimeout(tick, 1000);
  }

  panel.addEventListener("change", restart);
  restart();
  tick();
})();
