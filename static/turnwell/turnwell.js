// What every page does: local times, the menu on a phone, copying, and scrolling by keyboard.
"use strict";

(() => {
  const localTime = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "numeric", second: "numeric" });
  const localDate = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  document.cookie = `turnwell-zone=${encodeURIComponent(localTime.resolvedOptions().timeZone)}; path=/; samesite=lax; max-age=31536000`;

  function dress() {
    for (const time of document.querySelectorAll("time[data-local]")) {
      const at = new Date(time.dateTime);
      time.textContent = (at.getFullYear() === new Date().getFullYear() ? localTime : localDate).format(at);
      time.removeAttribute("data-local");
    }
    for (const card of document.querySelectorAll(".card")) {
      if (card.scrollWidth > card.clientWidth) card.tabIndex = 0;
    }
  }

  // A page on plain HTTP has no `navigator.clipboard`, but can still copy what is selected.
  async function copy(element) {
    try {
      await navigator.clipboard.writeText(element.textContent);
      return true;
    } catch {
      getSelection().selectAllChildren(element);
      return document.execCommand("copy");
    }
  }

  document.addEventListener("click", async ({ target }) => {
    const button = target.closest("button");
    if (button?.id === "menu") button.ariaExpanded = String(button.ariaExpanded !== "true");
    if (button?.dataset.copies) {
      const label = button.lastChild;
      button.dataset.label ??= label.textContent;
      label.textContent = (await copy(document.getElementById(button.dataset.copies))) ? "Copied" : "Selected: copy it by hand";
      setTimeout(() => (label.textContent = button.dataset.label), 3000);
    }
  });

  // The browser's own history brings a form back with what was typed in it.
  document.addEventListener("click", (event) => {
    if (!event.target.closest("a[data-back]") || history.length < 2) return;
    event.preventDefault();
    history.back();
  });

  document.addEventListener("htmx:afterSwap", dress);
  window.addEventListener("resize", dress);
  dress();
})();
