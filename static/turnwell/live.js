// Parts that update themselves: they keep the reader's place, and say so when they have stopped being live.
"use strict";

(() => {
  const FOCUSABLE = "a[href], button, input, select, textarea, summary, [tabindex]";
  let freshAt = new Date();
  let place = null;
  const followed = new Set(); // ids of parts
  const versions = new Map(); // by the id of the part that shows it
  const shownAt = new WeakMap(); // by timer

  function say(cause, link, { isFault = true } = {}) {
    const notice = document.getElementById("connection");
    document.body.classList.toggle("stale", Boolean(cause) && isFault);
    notice.className = `notice ${isFault ? "bad" : "warning"}`;
    notice.hidden = !cause;
    const text = cause ? `${cause} What is shown is from ${freshAt.toLocaleTimeString()}. ` : "";
    if (notice.firstChild?.textContent === text) return;
    notice.replaceChildren(text);
    if (link) notice.append(Object.assign(document.createElement("a"), { href: link, textContent: "Sign in" }));
  }

  const likeness = (element) => [element.tagName, element.getAttribute("href"), element.name, element.ariaLabel].join();
  const alike = (name) => [...document.querySelectorAll(FOCUSABLE)].filter((each) => likeness(each) === name);
  const isSelectedIn = (part) => !getSelection().isCollapsed && [part, ...document.querySelectorAll("#history, #facts")].some((each) => each.contains(getSelection().anchorNode));
  const cards = () => [...document.querySelectorAll(".card")];

  // A part has `data-live`: the seconds between its refreshes while it has no version to wait on, as after an error.
  async function keepLive(id) {
    followed.add(id);
    for (let seconds = 1; ; ) { // a whole page comes without a version, so its first refresh is early
      await turnwell.whenChanged(versions.get(id), { seconds });
      const part = document.getElementById(id);
      if (!part?.dataset.live) break;
      seconds = Number(part.dataset.live);
      versions.delete(id);
      await htmx.ajax("GET", part.getAttribute("hx-get"), { source: part }).catch(() => {});
      if (!document.getElementById(id)?.dataset.live) break;
    }
    followed.delete(id);
  }

  function followNewParts() {
    for (const part of document.querySelectorAll("[data-live]")) {
      if (!followed.has(part.id)) keepLive(part.id);
    }
  }

  // As the filter `duration` writes it: the largest unit, and the next one unless that is 0.
  function formatDuration(seconds) {
    const counts = { d: seconds / 86400, h: (seconds / 3600) % 24, m: (seconds / 60) % 60, s: seconds % 60 };
    const spans = Object.entries(counts).map(([unit, count]) => (count >= 1 ? `${Math.floor(count)}${unit}` : ""));
    const first = spans.findIndex(Boolean);
    return first < 0 ? "0s" : spans.slice(first, first + 2).join("");
  }

  function advanceTimers() {
    for (const timer of document.querySelectorAll("[data-step][data-seconds]")) {
      if (!shownAt.has(timer)) shownAt.set(timer, Date.now());
      if (document.body.classList.contains("stale") || getSelection().containsNode(timer, true)) continue;
      const elapsed = Math.round((Date.now() - shownAt.get(timer)) / 1000);
      timer.textContent = formatDuration(Math.max(0, Number(timer.dataset.seconds) + timer.dataset.step * elapsed));
    }
  }

  document.addEventListener("htmx:configRequest", ({ detail }) => {
    if (detail.elt.matches('[data-live], [hx-trigger="load"]')) detail.headers["Turnwell-Watch"] = "true";
  });

  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    if (new URL(detail.xhr.responseURL).pathname === "/sign-in/") {
      detail.shouldSwap = false;
      say("You are signed out, so this page no longer updates.", `/sign-in/?next=${encodeURIComponent(location.pathname + location.search)}`);
    } else if (detail.xhr.status !== 200) {
      say(`The portal answered ${detail.xhr.status}, so this page no longer updates.`);
    } else if (isSelectedIn(detail.target)) {
      detail.shouldSwap = false; // it would take away what somebody is selecting to copy
      say("Updates are paused while text is selected.", null, { isFault: false });
    } else {
      freshAt = new Date();
      versions.set(detail.target.id, detail.xhr.getResponseHeader("Turnwell-Version"));
      say("");
      const focused = document.activeElement;
      place = { focused, index: alike(likeness(focused)).indexOf(focused), scrolled: cards().map((card) => card.scrollLeft) };
    }
  });

  document.addEventListener("htmx:afterSwap", () => {
    if (!place) return;
    cards().forEach((card, index) => place.scrolled[index] && (card.scrollLeft = place.scrolled[index]));
    if (!place.focused.isConnected) alike(likeness(place.focused))[place.index]?.focus({ preventScroll: true });
  });

  document.addEventListener("htmx:afterSwap", followNewParts);
  document.addEventListener("htmx:afterSwap", advanceTimers);
  followNewParts();
  advanceTimers();
  setInterval(advanceTimers, 1000);

  document.addEventListener("htmx:sendError", () => say("The portal cannot be reached."));
  document.addEventListener("htmx:timeout", () => say("The portal does not answer."));
})();
