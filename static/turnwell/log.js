// Follows a workload's log by asking for what comes after the bytes that it already has.
"use strict";

(() => {
  const SHOWN = 512 * 1024; // the rest is in the download
  const panel = document.getElementById("log");
  const output = panel.querySelector("pre");
  const attemptChoice = panel.querySelector("[name=attempt]");
  const workerChoice = panel.querySelector("[name=worker]");
  let view = null;

  function query() {
    const values = new URLSearchParams();
    if (attemptChoice.value) values.set("attempt", attemptChoice.value);
    if (workerChoice?.value) values.set("worker", workerChoice.value);
    return values;
  }

  function restart() {
    view = { offset: -SHOWN, attempt: null, text: "", complete: false, decoder: new TextDecoder() };
    output.textContent = "";
    panel.querySelector("a[download]").search = query();
  }

  // As a terminal would show it: without colour codes, and with a progress bar's last state only.
  function asShown(text) {
    const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n");
    return lines.map((line) => line.split("\r").findLast((part) => part) ?? "").join("\n");
  }

  async function fetchNew() {
    const asked = view;
    const values = query();
    values.set("offset", asked.offset);
    const response = await fetch(`${panel.dataset.url}?${values}`, { redirect: "error" });
    if (!response.ok || asked !== view) return;
    const attempt = response.headers.get("Turnwell-Attempt");
    const end = Number(response.headers.get("Turnwell-Next-Offset"));
    if (view.attempt !== null && (attempt !== view.attempt || end - view.offset > SHOWN)) {
      response.body.cancel();
      restart();
      return fetchNew();
    }
    const bytes = await response.arrayBuffer();
    if (asked !== view) return;
    view.attempt = attempt;
    view.offset = end;
    view.complete = response.headers.get("Turnwell-Log-Complete") === "true";
    output.dataset.empty = view.complete ? "It wrote nothing." : "No output yet.";
    if (!bytes.byteLength) return;
    view.text = (view.text + view.decoder.decode(bytes, { stream: true })).slice(-SHOWN);
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
    output.textContent = (end > SHOWN ? "[Earlier output is in the download.]\n" : "") + asShown(view.text);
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
