// Waits for what a page shows to change. All of a tab's parts share one long poll, and a hidden tab has none.
"use strict";

(() => {
  const PACE = 1000; // the least time between two polls, in milliseconds
  const REFRESH_TIME = 300; // after a change, for the new version to arrive and join the next poll
  const RETRY_PAUSE = 3000;
  const LONGEST_SILENCE = 40000; // the portal answers within 25 seconds
  // A browser opens six HTTP/1.1 connections to a host, for all its windows together. Further visible tabs poll.
  const SLOTS = ["turnwell-wait-1", "turnwell-wait-2", "turnwell-wait-3"];
  const waits = new Set();
  let poll = null; // the AbortController of the one under way
  let timer = null;
  let nextPollAt = 0;

  const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

  async function whenVisible() {
    while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }

  async function fetchChanged(versions, signal, { mayWait }) {
    const query = new URLSearchParams({ version: versions, ...(!mayWait && { timeout: 0 }) });
    const response = await fetch(`/changes/?${query}`, { signal, redirect: "error" });
    if (!response.ok) throw new Error(response.statusText);
    return (await response.json()).changed;
  }

  async function fetchInFreeSlot(versions, signal) {
    if (!navigator.locks) return fetchChanged(versions, signal, { mayWait: true }); // plain HTTP has no locks
    for (const slot of SLOTS) {
      const changed = await navigator.locks.request(slot, { ifAvailable: true }, (lock) => lock && fetchChanged(versions, signal, { mayWait: true }));
      if (changed) return changed;
    }
    return fetchChanged(versions, signal, { mayWait: false });
  }

  async function runPoll() {
    stopPoll();
    const own = (poll = new AbortController());
    const asked = [...waits];
    const versions = [...new Set(asked.map((wait) => wait.version))];
    const silence = setTimeout(() => own.abort(), LONGEST_SILENCE);
    nextPollAt = performance.now() + PACE;
    const changed = await fetchInFreeSlot(versions, own.signal).catch(() => null);
    clearTimeout(silence);
    if (poll !== own) return;
    poll = null;
    nextPollAt = Math.max(nextPollAt, performance.now() + (changed ? REFRESH_TIME : RETRY_PAUSE));
    // After a failure every part is read again, and that tells the reader what is wrong.
    for (const wait of asked) {
      if (!changed || changed.includes(wait.version)) wait.end();
    }
    schedule();
  }

  function stopPoll() {
    poll?.abort();
    poll = null;
  }

  function schedule() {
    clearTimeout(timer);
    if (document.hidden || !waits.size) stopPoll();
    else timer = setTimeout(runPoll, Math.max(0, nextPollAt - performance.now()));
  }

  // Resolves once the response that had this Turnwell-Version is out of date, or `signal` aborts. Without a version,
  // it resolves after `seconds`. It never rejects, and stays pending while the tab is hidden.
  async function whenChanged(version, { signal, seconds = 1 } = {}) {
    if (signal?.aborted) return;
    await new Promise((resolve) => {
      const wait = { version };
      wait.end = () => {
        waits.delete(wait);
        signal?.removeEventListener("abort", wait.end);
        if (!waits.size) schedule();
        resolve();
      };
      signal?.addEventListener("abort", wait.end);
      if (version) {
        waits.add(wait);
        schedule();
      } else {
        sleep(1000 * seconds).then(whenVisible).then(wait.end);
      }
    });
  }

  document.addEventListener("visibilitychange", schedule);
  window.turnwell = { ...window.turnwell, whenChanged };
})();
