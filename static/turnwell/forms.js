// What every form does: it asks before it destroys, is sent once, and outlasts a sign-in that has run out.
"use strict";

(() => {
  const DRAFT = "turnwell-draft";
  const BUSY_FOR = 4000; // a download leaves the page in place, and its form has to work again
  const sentAt = new WeakMap();
  let typedIn = null;
  const kept = (field) => field.name && !["password", "file", "submit"].includes(field.type) && !("secret" in field.dataset) && field.name !== "csrfmiddlewaretoken";
  const isTicked = (field) => ["checkbox", "radio"].includes(field.type);

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method !== "post") return;
    const question = event.submitter?.dataset.confirm || form.dataset.confirm;
    if (Date.now() - sentAt.get(form) < BUSY_FOR) return event.preventDefault();
    if ("asksWhy" in form.dataset) {
      const comment = prompt(`${question}\n\nSay why. Its owner is told.`);
      if (comment === null) return event.preventDefault();
      form.elements.comment.value = comment;
    } else if (question && !confirm(question)) return event.preventDefault();
    if (form.dataset.ask) {
      const answer = prompt(form.dataset.ask, form.elements.to.value);
      if (!answer) return event.preventDefault();
      form.elements.to.value = answer;
    }
    sentAt.set(form, Date.now());
    if (form.closest(".sidebar")) sessionStorage.removeItem(DRAFT);
    saveDraft(form);
  });

  document.addEventListener("input", ({ target }) => {
    typedIn = target.form;
    target.removeAttribute("aria-invalid");
  });

  document.addEventListener("click", ({ target }) => target.closest("#connection a") && typedIn && saveDraft(typedIn));

  function saveDraft(form) {
    if (!form.closest("#main") || !form.querySelector(".field")) return;
    const values = [...form.elements].filter((field) => kept(field) && (field.checked || !isTicked(field))).map(({ name, value }) => [name, value]);
    sessionStorage.setItem(DRAFT, JSON.stringify({ page: location.href, action: form.action, values }));
  }

  // The draft is what was last sent. It is of use only if the sign-in page came in place of an answer, or
  // the page for a form from an earlier sign-in.
  function restoreDraft() {
    const draft = JSON.parse(sessionStorage.getItem(DRAFT));
    const notice = document.getElementById("interrupted");
    if (!draft || !(notice || document.getElementById("main"))) return;
    if (notice) {
      notice.hidden = false;
      notice.querySelector("a")?.setAttribute("href", draft.page);
      return sessionStorage.setItem(DRAFT, JSON.stringify({ ...draft, wasInterrupted: true }));
    }
    sessionStorage.removeItem(DRAFT);
    const form = draft.wasInterrupted && [...document.querySelectorAll("#main form[method=post]")].find((each) => each.action === draft.action && each.querySelector(".field"));
    if (!form) return;
    for (const field of [...form.elements].filter(kept)) {
      const values = draft.values.filter(([name]) => name === field.name).map(([, value]) => value);
      const before = [field.value, field.checked].join();
      if (isTicked(field)) field.checked = values.includes(field.value);
      else if (values.length) field.value = values[0];
      if ([field.value, field.checked].join() !== before) field.closest("details")?.setAttribute("open", "");
    }
    const said = { className: "notice warning", role: "status", textContent: "This is what you had typed before you signed in again. It is not saved yet." };
    (form.querySelector(":scope > .stack") ?? form).prepend(Object.assign(document.createElement("p"), said));
  }

  document.addEventListener("change", ({ target }) => {
    if (target.id === "tick-all") for (const box of document.querySelectorAll("[name=ticked]")) box.checked = target.checked;
  });

  // A newly chosen environment or preset replaces the image or the sizes that the form was filled in with.
  document.addEventListener("change", ({ target }) => {
    if (!target.dataset.replaces || !target.value) return;
    const fields = target.form.elements;
    for (const name of target.dataset.replaces.split(" ")) if (fields[name].value === fields[name].defaultValue) fields[name].value = "";
    fields[`${target.name}_shown`].value = target.value;
  });

  // A project's choices arrive a moment after it was chosen. What the reader has picked meanwhile stays picked.
  document.addEventListener("htmx:oobBeforeSwap", ({ detail: { target, fragment } }) => {
    if (!("keepsChoice" in target.dataset)) return;
    const picked = [...target.querySelectorAll(":checked")].map((choice) => choice.value);
    for (const box of fragment.querySelectorAll("input")) box.checked = picked.includes(box.value);
    const option = [...fragment.querySelectorAll("option")].find(({ value }) => picked.includes(value));
    if (option) option.selected = true;
  });

  // What a chosen environment or preset gives to the fields that are left empty.
  document.addEventListener("htmx:afterSwap", () => {
    for (const hint of document.querySelectorAll("[data-hints]")) hint.closest("form").elements[hint.dataset.hints].placeholder = hint.value;
  });

  restoreDraft();
  document.querySelector("#main [aria-invalid=true]")?.focus();
})();
