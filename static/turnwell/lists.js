// A list's filters are in its address. Its form shows them again after Back, and breadcrumbs lead back to them.
"use strict";

(() => {
  const forms = document.querySelectorAll("#main form[role=search]");
  const keyOf = (path) => `turnwell-list:${path}`;

  // A browser would restore what was typed before leaving, which is the next page's filter and not this one's.
  for (const form of forms) form.autocomplete = "off";

  function restoreCrumbs() {
    for (const link of document.querySelectorAll(".crumbs > a:first-of-type[href]")) {
      if (!link.search) link.search = sessionStorage.getItem(keyOf(link.pathname)) ?? "";
    }
  }

  window.addEventListener("pageshow", ({ persisted }) => {
    if (persisted) for (const form of forms) form.reset();
    if (forms.length) sessionStorage.setItem(keyOf(location.pathname), location.search);
  });

  // A new tab starts with empty storage, but knows from where it was opened.
  const referrer = document.referrer && new URL(document.referrer);
  if (referrer?.origin === location.origin && history.length === 1) sessionStorage.setItem(keyOf(referrer.pathname), referrer.search);

  document.addEventListener("htmx:afterSwap", restoreCrumbs);
  restoreCrumbs();
})();
