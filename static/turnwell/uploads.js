// Sends files as plain request bodies, with progress: into a folder of the file browser, or as a workload's code.
// An experiment's file is only read into its form.
"use strict";

(() => {
  const list = document.getElementById("transfers");
  const LIST_AFTER = 5000; // milliseconds between two refreshes of the list, while many files are sent
  let listedAt = Date.now();
  let underWay = 0;

  // Resolves to the portal's answer, or to null once the failure is shown.
  function send(file, url) {
    const row = document.createElement("li");
    const [name, bar, status, stop] = ["strong", "progress", "span", "button"].map((tag) => row.appendChild(document.createElement(tag)));
    name.textContent = file.name;
    bar.setAttribute("aria-label", `Sending ${file.name}`);
    Object.assign(stop, { type: "button", className: "button small", textContent: "Cancel" });
    list.append(row);
    const request = new XMLHttpRequest();
    let brokenOff = "It broke off, and nothing was saved.";
    stop.addEventListener("click", () => {
      brokenOff = "Cancelled.";
      request.abort();
    });
    request.upload.addEventListener("progress", ({ loaded, total }) => {
      bar.value = total ? loaded / total : 1;
      status.textContent = loaded < total ? `${Math.floor(100 * bar.value)}%` : "Saving";
    });
    request.open("POST", url);
    request.setRequestHeader("Content-Type", "application/octet-stream");
    request.setRequestHeader("X-CSRFToken", document.querySelector("[name=csrfmiddlewaretoken]").value);
    request.responseType = "json";
    underWay += 1;
    return new Promise((resolve) => {
      request.addEventListener("loadend", () => {
        underWay -= 1;
        bar.remove();
        stop.remove();
        const isSaved = request.status === 204 || Boolean(request.response?.id);
        const cause = request.status ? `It was not saved (${request.status}). You may be signed out.` : brokenOff;
        status.textContent = isSaved ? "Sent" : (request.response?.detail ?? cause);
        status.className = isSaved ? "muted" : "error";
        resolve(isSaved ? (request.response ?? {}) : null);
      });
      request.send(file);
    });
  }

  // Only the list is replaced, so that what became of each upload can still be read.
  function refreshListing(url) {
    listedAt = Date.now();
    return htmx.ajax("GET", url, { source: "#listing", target: "#listing", select: "#listing", swap: "outerHTML" }).catch(() => {});
  }

  document.getElementById("upload")?.addEventListener("change", async ({ target }) => {
    const files = [...target.files];
    target.value = "";
    for (const file of files) {
      const url = `${target.dataset.url}?path=${target.dataset.folder}${encodeURIComponent(file.name)}`;
      // The portal is asked, since the page may show only a part of the folder, or an older state of it.
      const overwrite = await fetch(url, { method: "HEAD" }).then((answer) => answer.ok && !answer.redirected, () => false);
      if (overwrite && !confirm(`Replace ${file.name}?`)) continue;
      await send(file, `${url}&overwrite=${overwrite}`);
      if (Date.now() - listedAt > LIST_AFTER) await refreshListing(target.dataset.listing);
    }
    await refreshListing(target.dataset.listing);
  });

  document.getElementById("config-file")?.addEventListener("change", ({ target }) => {
    const reader = new FileReader(); // unlike text(), it goes by a file's byte-order mark
    reader.addEventListener("load", () => (target.form.elements.config.value = reader.result));
    if (target.files.length) reader.readAsText(target.files[0].slice(0, 2 ** 21 + 1));
  });

  const archive = document.getElementById("archive");

  const [soleFolder, keepFolder] = ["sole-folder", "keep-folder"].map((id) => document.getElementById(id));

  // `input` refreshes the forecast, and `change` the list of the code's files.
  function setCode(id) {
    const { code } = archive.form.elements;
    code.value = id;
    for (const type of ["input", "change"]) code.dispatchEvent(new Event(type, { bubbles: true }));
  }

  async function sendCode() {
    if (!archive.files.length) return;
    list.replaceChildren();
    archive.setCustomValidity("Wait until the code has been sent.");
    const query = new URLSearchParams({ project: archive.form.elements.project.value, ...(keepFolder.checked && { keep_folder: "" }) });
    const sent = await send(archive.files[0], `/code/?${query}`);
    archive.setCustomValidity("");
    soleFolder.hidden = !sent || !(sent.folder || keepFolder.checked);
    if (!sent) return (archive.value = "");
    if (sent.folder) document.getElementById("sole-folder-name").textContent = sent.folder;
    setCode(sent.id);
  }

  archive?.addEventListener("change", () => {
    keepFolder.checked = false;
    sendCode();
  });
  keepFolder?.addEventListener("change", sendCode);
  archive?.form.elements.project.addEventListener("change", sendCode); // code belongs to a project
  archive?.form.addEventListener("click", ({ target }) => {
    if (target.id !== "remove-code") return;
    archive.value = "";
    soleFolder.hidden = true;
    list.replaceChildren();
    setCode("");
    archive.focus();
  });
  window.addEventListener("beforeunload", (event) => underWay && event.preventDefault());
})();
