// What every page does: local times, confirmations, and saying so when live parts stop being live.
"use strict";

const localTime = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "numeric", second: "numeric" });
const localDate = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function showLocalTimes() {
  for (const time of document.querySelectorAll("time[data-local]")) {
    const at = new Date(time.dateTime);
    time.textContent = (at.getFullYear() === new Date().getFullYear() ? localTime : localDate).format(at);
    time.removeAttribute("data-local");
  }
}

function sayConnection(text) {
  const notice = document.getElementById("connection");
  notice.textContent = text;
  notice.hidden = !text;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const question = event.submitter?.dataset.confirm || form.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  if (form.dataset.ask) {
    const answer = prompt(form.dataset.ask, form.elements.to.value);
    if (answer) form.elements.to.value = answer;
    else event.preventDefault();
  }
});

document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden) event.preventDefault();
});

document.addEventListener("htmx:beforeSwap", (event) => {
  const { xhr } = event.detail;
  if (new URL(xhr.responseURL).pathname === "/sign-in/") {
    event.detail.shouldSwap = false;
    sayConnection("You are signed out, so this page no longer updates. Reload it to sign in.");
  } else if (xhr.status !== 200) {
    sayConnection(`The portal answered ${xhr.status}, so this page may be out of date.`);
  } else {
    sayConnection("");
    // A swap would take away what somebody is selecting to copy.
    if (!getSelection().isCollapsed && !getSelection().anchorNode.parentElement.closest("#log")) event.detail.shouldSwap = false;
  }
});

document.addEventListener("htmx:sendError", () => sayConnection("The portal cannot be reached, so this page may be out of date."));
document.addEventListener("htmx:afterSwap", showLocalTimes);
showLocalTimes();
