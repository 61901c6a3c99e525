// The search box suggests results while somebody types. "/" goes to the box, the arrow keys through the suggestions.
"use strict";

(() => {
  const form = document.getElementById("site-search");
  if (!form) return;
  const PAUSE = 200; // milliseconds without a key, after which the portal is asked
  const box = form.querySelector("input");
  const suggestions = document.getElementById("suggestions");
  let timer, request;

  function close() {
    clearTimeout(timer);
    request?.abort();
    suggestions.hidden = true;
  }

  async function suggest() {
    request = new AbortController();
    try {
      const address = `${form.dataset.suggestions}?${new URLSearchParams({ q: box.value })}`;
      const response = await fetch(address, { signal: request.signal, redirect: "error" });
      if (!response.ok) return close();
      suggestions.innerHTML = await response.text();
      suggestions.hidden = false;
    } catch (error) {
      if (error.name !== "AbortError") close(); // Enter still leads to the results, or to the reason for this
    }
  }

  box.addEventListener("input", () => {
    if (!box.value.trim()) return close();
    clearTimeout(timer);
    request?.abort();
    timer = setTimeout(suggest, PAUSE);
  });

  form.addEventListener("keydown", (event) => {
    if (suggestions.hidden) return;
    const stops = [box, ...suggestions.querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) stops.at((stops.indexOf(event.target) + step) % stops.length).focus();
    else if (event.key === "Escape") {
      box.focus();
      close();
    } else return;
    event.preventDefault();
  });

  for (const type of ["click", "focusin"]) document.addEventListener(type, ({ target }) => form.contains(target) || close());
  window.addEventListener("pagehide", close);

  // This listens on the window, so that a page with a search of its own can take the key first.
  window.addEventListener("keydown", (event) => {
    const isTaken = event.defaultPrevented || event.ctrlKey || event.metaKey || event.target.closest("input, textarea, select");
    if (event.key !== "/" || isTaken) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
})();
